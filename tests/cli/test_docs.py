"""Every link and command in the docs works. Commands parse; those marked `offline` also run."""

import doctest
import re
import shlex
from pathlib import Path

import pytest

from gpufix.cli.main import COMMANDS, main, parse
from gpufix.cli.usage import EXAMPLES

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
FENCE = re.compile(r"^ *```(.*)\n((?s:.*?))^ *```$", re.MULTILINE)
CALL = re.compile(r"(?:^|\$ |\$\(|&& |\| |/|RUN |srun .*?)gpufix +(?=[\w-])(.*)")
CODE_SPAN = re.compile(r"(`+).+?\1")
LINK = re.compile(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)")


def fences(page):
    return [(kind.split(), body) for kind, body in FENCE.findall(page.read_text("utf-8"))]


def calls(script):
    """The words after each `gpufix`, up to a comment or a shell operator."""
    for line in script.replace("\\\n", " ").splitlines():
        while found := CALL.search(line := line.strip()):
            command, line = re.match(r"(.*?)( +[#|>&].*|\)\"|$)", found[1]).groups()
            yield shlex.split(command)


def typed(kind, body):
    """In a transcript, only what follows a prompt is a command."""
    prompted = re.findall(r"(?m)^\$ .*", body)
    return "\n".join(prompted) if prompted or kind[:1] in (["text"], ["toml"]) else body


def check_parses(words):
    if words[0] in COMMANDS and "--help" not in words:
        assert parse(words).run
    else:
        assert words[-1] in ("--help", "--version")


def read_prose(page):
    return FENCE.sub("", page.read_text("utf-8"))


def list_anchors(page):
    """As GitHub makes them: the heading "Undo, and `--drop`" has the anchor "undo-and---drop"."""
    headings = re.findall(r"(?m)^#+ (.*)", read_prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def list_links(page):
    links = LINK.findall(CODE_SPAN.sub("", read_prose(page)))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in links]


def find_broken_links(page):
    return [
        (path.name, anchor)
        for path, anchor in list_links(page)
        if not path.exists() or (anchor and anchor not in list_anchors(path))
    ]


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_every_link_resolves(page):
    assert find_broken_links(page) == []


def test_a_missing_page_or_heading_is_seen(tmp_path):
    page = tmp_path / "a.md"
    page.write_text("# A, `b`\n[x](#a-b) [x](a.md#c) [`x`](b.md) `[x](code)`\n```sh\n# c\n```\n")
    assert find_broken_links(page) == [("a.md", "c"), ("b.md", "")]


def test_the_readme_links_to_every_page():
    assert {page.resolve() for page in PAGES[1:]} <= {path for path, _ in list_links(PAGES[0])}


def test_pages_that_the_code_names_exist():
    folders = (ROOT / name for name in ("src", "knowledge", "recipes", "benchmarks"))
    files = [path for top in folders for end in ("py", "toml") for path in top.rglob(f"*.{end}")]
    # A `cite` names the docs of another project.
    lines = (line for path in files for line in path.read_text("utf-8").splitlines())
    text = "\n".join(line for line in lines if not line.startswith("cite"))
    named = set(re.findall(r"(?<![\w/])docs/[\w/-]+\.md", text))
    assert named
    assert [name for name in named if not (ROOT / name).exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_parses(page):
    for kind, body in fences(page):
        for words in calls(typed(kind, body)):
            check_parses(words)


def test_the_readme_is_seen_to_have_commands():
    found = {words[0] for _, body in fences(PAGES[0]) for words in calls(body)}
    assert {"resolve", "apply"} <= found


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_examples_that_parse(name):
    found = list(calls("\n".join(EXAMPLES[f"gpufix {name}"].values())))
    assert found
    for words in found:
        check_parses(words)


OFFLINE = [
    pytest.param(kind, body, id=f"{page.name}-{number}")
    for page in PAGES
    for number, (kind, body) in enumerate(fences(page))
    if "offline" in kind
]


@pytest.mark.parametrize(("kind", "body"), OFFLINE)
def test_offline_commands_run(kind, body, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("requirements.txt").write_text("torch==2.4.1\n")
    for name, gpu in (("a100", "A100"), ("laptop", "RTX 3060")):
        flags = ["--gpu", gpu, "--driver", "580", "--platform", "linux-64", "--glibc", "2.35"]
        assert main(["detect", *flags, "-o", f"{name}.json"]) == 0
    monkeypatch.setenv("GPUFIX_TARGET", "a100.json")
    capsys.readouterr()
    for words in calls(typed(kind, body)):
        assert main([*words, "--offline"]) == 0, words
    printed = capsys.readouterr().out
    assert printed
    if kind[0] == "console":
        assert printed.split() == re.sub(r"(?m)^\$ .*", "", body).split()


def test_the_api_examples_give_what_they_show(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = "\n".join(body for _, body in fences(ROOT / "docs" / "api.md"))
    examples = doctest.DocTestParser().get_doctest(text, {}, "api.md", None, 0)
    failed, attempted = doctest.DocTestRunner().run(examples)
    assert attempted and not failed


def test_the_settings_example_is_followed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("pyproject.toml").write_text(fences(ROOT / "docs" / "sources.md")[1][1])
    assert main(["resolve", "torch==2.4.1+cu118", "--offline", "-o", "pins.txt"]) == 0
    written = Path("pins.txt").read_text()
    assert "A100" in written and "https://mirror.example/whl/cu118/" in written
