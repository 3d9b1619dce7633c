"""A secret in each place that a project can have one: it serves `apply`, and is stored nowhere."""

import gc
import json
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest

from gpufix.indexes.logins import Logins
from gpufix.machine.host import get_running_python
from support.applying import AMPERE, Workshop
from support.forge import Forge
from support.locking import Site
from support.node import SECRET
from support.servers import serve

PASSWORD = f"{SECRET}/a@b#c?d 5%"
WHEEL = "inhouse-1.0-py3-none-any.whl"


@pytest.fixture
def private(node, monkeypatch):
    """A server with its packages both at the root and below the secret, and a login if told."""
    monkeypatch.setenv("ANY_NAME", SECRET)
    monkeypatch.setenv("PW", PASSWORD)
    monkeypatch.delenv("GPUFIX_MIRRORS")  # A mirror outranks a project's index.
    monkeypatch.setenv("UV_DEFAULT_INDEX", node.mirrors["pypi"])
    (root := node.root / "servers" / "private").mkdir()
    with serve(root) as server:
        site = Site(root, server)
        site.add("inhouse", "1.0")
        site.add_sdist("homemade", "1.0")
        (root / "flat").mkdir()
        for file in root.glob("packages/**/*-1.0*"):
            shutil.copy(file, root / "flat")
        links = (f'<a href="{file.name}">x</a>' for file in (root / "flat").iterdir())
        (root / "flat" / "index.html").write_text("".join(links))
        (root / "t").mkdir()
        for link in (root / SECRET, root / "t" / SECRET):
            link.symlink_to(root)
        monkeypatch.setenv("WHOLE", f"{server.url}/{SECRET}/simple")
        yield site


def write(file, text, server):
    Path(file).write_text(text.replace("HOST", server.url.removeprefix("http://")))
    server.auth = ("ann", PASSWORD) if "ann:" in text else None
    return [f"my project/{file}"] if SECRET in text else []


def leaks(node):
    gc.collect()  # As the end of a process does.
    return node.leaks()


def resolve(node, file, output, *words):
    node.run(
        "resolve", "--for", file, "-o", output, "--python", get_running_python(), *AMPERE, *words
    )


PROJECTS = {
    "path": "--extra-index-url http://HOST/${ANY_NAME}/simple\ninhouse\nhomemade",
    "default index": "--index-url http://HOST/${ANY_NAME}/simple\ninhouse\nhomemade",
    "whole": "--extra-index-url ${WHOLE}\ninhouse\nhomemade",
    "links": "--find-links http://HOST/${ANY_NAME}/flat/\ninhouse\nhomemade",
    "query": f"inhouse @ http://HOST/flat/{WHEEL}?z=${{ANY_NAME}}",
    "plain query": f"inhouse @ http://HOST/flat/{WHEEL}?token={SECRET}",
    "login": "--index-url http://ann:${PW}@HOST/simple\ninhouse\nhomemade",
    "plain login": f"--extra-index-url http://ann:{PASSWORD}@HOST/simple\ninhouse\nhomemade",
    "links login": "--find-links http://ann:${PW}@HOST/flat/\ninhouse\nhomemade",
    "file login": "homemade @ http://ann:${PW}@HOST/flat/homemade-1.0.tar.gz\n"
    f"inhouse @ http://ann:${{PW}}@HOST/flat/{WHEEL}",
}


@pytest.mark.parametrize("output", ["pylock.toml", "lock.txt"])
@pytest.mark.parametrize("place", PROJECTS)
def test_a_pip_secret_serves_apply_and_is_stored_nowhere(node, private, place, output):
    own = write("own.txt", PROJECTS[place], private.server)
    resolve(node, "own.txt", output)
    private.server.requests.clear()
    node.run("apply", output, "--dry-run")
    node.apply(output)
    assert node.shop.installed()["inhouse"] == "1.0"
    assert private.server.auth or any(SECRET in path for path in private.server.paths)
    assert node.apply(output).json["status"] == "unchanged"
    node.run("doctor", "--json")
    assert leaks(node) == own
    node.run("undo", "--yes")
    assert leaks(node) == own


@pytest.mark.parametrize("place", ["path", "plain login", "query"])
def test_a_project_that_is_applied_or_pinned_offline_leaves_no_secret(node, private, place):
    own = write("own.txt", PROJECTS[place], private.server)
    resolve(node, "own.txt", "pins.txt", "--offline")
    node.apply("own.txt")
    node.apply("pins.txt", "--env", "second")
    assert node.shop.installed()["inhouse"] == "1.0" and leaks(node) == own


@pytest.mark.parametrize("place", ["path", "default index", "whole", "query", "plain login"])
def test_a_failure_shows_no_secret(node, private, monkeypatch, place):
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")
    own = write("own.txt", PROJECTS[place], private.server)
    resolve(node, "own.txt", "pylock.toml")
    shutil.rmtree(node.home / ".cache")
    private.server.faults += [401] * 500
    assert "netrc" in node.apply(status=3).json["remedy"]
    node.run("resolve", "--for", "own.txt", "-o", "new.txt", *AMPERE, status=3)
    assert leaks(node) == own


def test_a_download_serves_an_offline_apply(node, private):
    write("own.txt", "-i http://HOST/${ANY_NAME}/simple\ninhouse", private.server)
    resolve(node, "own.txt", "pylock.toml")
    node.apply("--download-only")
    private.server.faults += [500] * 50
    node.apply("--offline")
    assert node.shop.installed() == {"inhouse": "1.0"} and leaks(node) == []


def test_a_password_of_pips_settings_needs_no_escaping(node, private, monkeypatch):
    private.server.auth = ("ann", PASSWORD)
    index = private.server.url.replace("://", f"://ann:{PASSWORD}@")
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", f"{index}/simple")
    Path("own.txt").write_text("inhouse")
    resolve(node, "own.txt", "pylock.toml")
    node.apply()
    assert node.shop.installed() == {"inhouse": "1.0"} and leaks(node) == []


def test_a_login_of_a_pyproject_serves_apply(node, private):
    index = f'[[tool.uv.index]]\nname = "lab"\nurl = "http://ann:{PASSWORD}@HOST/simple"\n'
    table = '[project]\nname = "x"\nversion = "1"\ndependencies = ["inhouse"]\n'
    own = write("pyproject.toml", table + index, private.server)
    resolve(node, "pyproject.toml", "pylock.toml")
    node.apply()
    assert node.shop.installed() == {"inhouse": "1.0"} and leaks(node) == own


UV = '[project]\nname = "x"\nversion = "1"\ndependencies = ["inhouse", "homemade"]\n'
UV += '[[tool.uv.index]]\nname = "my-lab"\nurl = "http://HOST/simple"\n'
POETRY = '[tool.poetry.dependencies]\ninhouse = {version = "*", source = "my.lab"}\n'
POETRY += '[[tool.poetry.source]]\nname = "my.lab"\nurl = "http://HOST/simple"\n'
NAMED = {
    "uv default": UV + "default = true",
    "uv extra": UV,
    "uv explicit": UV + "explicit = true\n[tool.uv.sources]\n"
    'inhouse = {index = "my-lab"}\nhomemade = {index = "my-lab"}',
    "poetry primary": POETRY,
    "poetry explicit": POETRY + 'priority = "explicit"',
}


@pytest.mark.parametrize("output", ["pylock.toml", "lock.txt"])
@pytest.mark.parametrize("kind", NAMED)
def test_a_named_index_takes_its_login_from_variables(node, private, monkeypatch, kind, output):
    write("pyproject.toml", NAMED[kind], private.server)
    private.server.auth = ("ann@lab", f"{PASSWORD}41")
    prefix = "UV_INDEX" if kind.startswith("uv") else "POETRY_HTTP_BASIC"
    for part, value in zip(("USERNAME", "PASSWORD"), private.server.auth, strict=True):
        monkeypatch.setenv(f"{prefix}_MY_LAB_{part}", value)
    resolve(node, "pyproject.toml", output)
    shutil.rmtree(node.home / ".cache")
    node.apply(output)
    assert node.shop.installed()["inhouse"] == "1.0" and leaks(node) == []


def test_a_password_of_a_mirror_needs_no_escaping(node, private):
    private.server.auth = ("ann", PASSWORD)
    mirror = private.server.url.replace("://", f"://ann:{PASSWORD}@")
    Path("own.txt").write_text("inhouse")
    resolve(node, "own.txt", "pylock.toml", "--mirror", f"pypi={mirror}/simple")
    node.apply("--mirror", f"pypi={mirror}/simple")
    assert node.shop.installed() == {"inhouse": "1.0"} and leaks(node) == []


@pytest.mark.parametrize("start", ["HOST/${ANY_NAME}", "ann:${PW}@HOST"])
def test_a_repository_behind_a_secret(node, private, start):
    with tarfile.open(private.root / "flat" / "homemade-1.0.tar.gz") as sdist:
        sdist.extractall(private.root, filter="data")
    git = ["git", "-C", private.root / "homemade-1.0", "-c", "user.name=a", "-c", "user.email=a@a"]
    for words in (["init"], ["add", "."], ["commit", "-m", "a"], ["update-server-info"]):
        subprocess.run([*git, *words], check=True, capture_output=True)
    own = write("own.txt", f"homemade @ git+http://{start}/homemade-1.0/.git", private.server)
    resolve(node, "own.txt", "pylock.toml")
    shutil.rmtree(node.home / ".cache")
    node.apply()
    assert node.apply().json["status"] == "unchanged"
    assert node.shop.installed() == {"homemade": "1.0"} and leaks(node) == own


def test_a_lock_alone_names_the_variable_that_it_needs(node, private, monkeypatch):
    write("own.txt", PROJECTS["login"], private.server)
    resolve(node, "own.txt", "pylock.toml")
    Path("own.txt").unlink()
    shutil.rmtree(node.home / ".cache")
    monkeypatch.delenv("PW")
    assert "Set PW" in node.apply(status=3).json["remedy"]
    monkeypatch.setenv("PW", PASSWORD)
    node.apply()
    assert leaks(node) == []


def test_a_login_that_is_gone_can_be_given_as_the_message_says(node, private):
    write("own.txt", f"-i http://ann:{SECRET}@HOST/simple\ninhouse", private.server)
    private.server.auth = ("ann", SECRET)
    resolve(node, "own.txt", "pylock.toml")
    Path("own.txt").unlink()
    line = node.apply(status=3).json["remedy"].split("`")[1]
    (node.home / ".netrc").write_text(line.replace("USER", "ann").replace("PASSWORD", SECRET))
    node.apply()


CHANNELS = {
    "token": f"http://HOST/t/{SECRET}/forge",
    "variable": "http://HOST/$ANY_NAME/forge",
    "login": "http://ann:${PW}@HOST/forge",
}


@pytest.mark.parametrize("where", ["project", ".condarc"])
@pytest.mark.parametrize("place", CHANNELS)
def test_a_channels_secret_serves_apply_and_is_stored_nowhere(
    conda_node, private, monkeypatch, request, place, where
):
    node = conda_node
    if where == ".condarc" and "rattler" in request.node.name:
        pytest.skip("py-rattler reads no .condarc")
    forge = Forge(Workshop(Path.cwd(), private.server, None))
    forge.distribution("six", "1.0")
    forge.distribution("pip", "1.0")
    if where == "project":
        text = f"channels:\n- {CHANNELS[place]}\n- nodefaults\ndependencies: [six]"
        own = write("environment.yml", text, private.server)
    else:
        monkeypatch.setenv("PW", SECRET)
        Path("environment.yml").write_text("dependencies: [six]")
        channel = CHANNELS[place].replace("forge", "conda-forge")
        (private.root / "conda-forge").symlink_to("forge")
        own = write(node.home / ".condarc", f"channels:\n- {channel}\n", private.server)
        own = own and ["home/.condarc"]
        private.server.auth = private.server.auth and ("ann", SECRET)
    resolve(node, "environment.yml", "conda-lock.yml")
    node.apply("conda-lock.yml", "--env", "./env")
    assert private.server.auth or all(SECRET in path for path in private.server.paths)
    record = json.loads(Path("env/conda-meta/six-1.0-0.json").read_text())
    assert record["url"].startswith(private.server.url)
    assert node.apply("conda-lock.yml", "--env", "./env").json["status"] == "unchanged"
    assert leaks(node) == own


@pytest.mark.parametrize("conda_node", ["micromamba"], indirect=True)
@pytest.mark.parametrize("output", ["environment.out.yml", "conda-lock.yml"])
@pytest.mark.parametrize(
    ("channel", "index"), [("token", "path"), ("variable", "whole"), ("login", "plain login")]
)
def test_secrets_on_both_sides_of_a_conda_project(conda_node, private, channel, index, output):
    node, forge = conda_node, Forge(Workshop(Path.cwd(), private.server, None))
    forge.distribution("pip", "1.0")
    pip = json.dumps(PROJECTS[index].split("\n")[:2])
    text = f"channels:\n- {CHANNELS[channel]}\n- nodefaults\ndependencies:\n- pip\n- pip: {pip}"
    own = write("environment.yml", text, private.server)
    resolve(node, "environment.yml", output)
    node.apply(output, "--env", "./env")
    assert node.shop.python("import inhouse; print(1)", "env") == "1" and leaks(node) == own


@pytest.mark.parametrize("conda_node", ["micromamba"], indirect=True)
@pytest.mark.parametrize("place", ["token", "login"])
@pytest.mark.parametrize("spelt", [False, True])
def test_source_names_a_channel_with_or_without_its_secret(conda_node, private, place, spelt):
    node, forge = conda_node, Forge(Workshop(Path.cwd(), private.server, None))
    forge.distribution("inhouse", "1.0")
    text = f"channels:\n- {CHANNELS[place]}\n- conda-forge\ndependencies: [inhouse]"
    own = write("environment.yml", text, private.server)
    channel = CHANNELS[place] if spelt else "http://HOST/forge/"
    channel = channel.replace("http://HOST", private.server.url)
    channel = channel.replace("HOST", private.server.url.removeprefix("http://"))
    source = f"pypi,conda-forge,conda:{channel}"
    resolve(node, "environment.yml", "conda-lock.yml", "--source", source)
    node.run("resolve", "-o", "conda-lock.yml", "--upgrade")
    assert "inhouse-1.0" in Path("conda-lock.yml").read_text()
    assert "left out" not in node.said and leaks(node) == own


@pytest.mark.parametrize("token", [SECRET, "${ANY_NAME}"])
def test_a_token_that_a_variable_also_holds_is_put_back(monkeypatch, token):
    monkeypatch.setenv("ANY_NAME", SECRET)
    logins = Logins(["https://lab.test/${ANY_NAME}/simple", f"https://lab.test/t/{token}/forge"])
    full = f"https://lab.test/t/{SECRET}/forge/noarch/a.conda"
    assert logins.with_token("https://lab.test/forge/noarch/a.conda") == full
    assert logins.with_token(full) == full


def test_a_channels_login_that_is_gone_is_asked_for(conda_node, private, monkeypatch):
    node, forge = conda_node, Forge(Workshop(Path.cwd(), private.server, None))
    forge.distribution("pip", "1.0")
    text = f"channels:\n- {CHANNELS['login']}\n- nodefaults\ndependencies: [pip]"
    write("environment.yml", text, private.server)
    resolve(node, "environment.yml", "conda-lock.yml")
    monkeypatch.delenv("PW")
    assert "Set PW" in node.apply("conda-lock.yml", "--env", "./env", status=3).json["remedy"]
