"""Finds a project's dependency file: the one in a folder, or a recipe that gpufix ships."""

import logging
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from gpufix.errors import InputError
from gpufix.paths import locate_shipped
from gpufix.system.shell import format_command
from gpufix.system.textfiles import read_text

log = logging.getLogger(__name__)

_PYPROJECT = (
    r"(?m)^\s*(\[ *project *\].*\n(?:(?! *\[[\[ ]*[a-z]).*\n)*?\s*dependencies\s*=\s*\[(?!\s*\])"
    r"|\[tool\.poetry\.dependencies\]|dependencies\s*=\s*\{\s*file)"
)
_SETUP_PY = (  # install_requires is a list, or the name of one.
    r"(?ms)install_requires[\"']?\s*[=:]\s*\[\s*[\"'#]"
    r"|^(\w+) *= *\[\s*[\"'#].*install_requires\s*=\s*\1\b"
)
_OPTIONAL = (
    r"(?ms)\A(?!.*^\s*dynamic\s*=[^\]]*[\"']dependencies)"
    r".*^\s*(\[(project\.optional-dependencies|dependency-groups|tool\.uv\.workspace)\b"
    r"|optional-dependencies)"
)
_CONDA = r"(?msi)\A(?=.*^dependencies *:)(?=.*^(channels *:|\s*- *(python|pip)\b))"
FOR_ANOTHER_USE = (
    r"cpu|rocm|osx|xpu|lint|(?<![a-z])(mac(os|osx)?|apple|amd(gpu)?(?!64)|win(dows)?|npu"
    r"|docs?|documentation)(?![a-z])"
)
"""In the name of a file or an extra. It does not match "swin", "machine" or "docker"."""
_MAIN = rf"(?!.*({FOR_ANOTHER_USE}|dev(?!ice)|(?<!la)test))"
PIXI_TABLE = r"(?m)^\s*\[tool\.pixi\.(workspace|project)\]"
_ORDER = (
    (r"requirements[-_.](gpu|cuda|nvidia)\.txt", ""),
    (r"environment[-_.](gpu|cuda|nvidia)\.ya?ml", ""),
    (r"environment\.ya?ml", ""),
    (r"pixi\.toml", ""),
    (r"pyproject\.toml", PIXI_TABLE),
    (r"requirements[-_.]linux\.txt", ""),
    (r"requirements\.txt", ""),
    (r"pyproject\.toml", _PYPROJECT),
    (r"setup\.cfg", r"(?mi)^\s*install[_-]requires"),
    (r"pipfile", ""),
    (r"uv\.lock|poetry\.lock|pipfile\.lock|pylock\.toml|conda-lock\.yml", ""),
    (r"pyproject\.toml", _OPTIONAL),
    (r"[^./][^/]*\.ya?ml", _CONDA),
    (rf"{_MAIN}([^/]*requir[^/]*|reqs)\.(txt|in)", ""),
    (r"setup\.py", _SETUP_PY),
    (r"requirements/(gpu|cuda|nvidia)\.(txt|in)", ""),
    (rf"{_MAIN}requirements/[^/]*\.(txt|in)", ""),
)
"""The best first: a pattern on the file's name, and one that its text must match."""
_UNREADABLE = (
    (r"setup\.py", r"install_requires"),
    (r"pyproject\.toml", r"(?m)^\s*\[project\b"),
)
"""With nothing better, these are read, so that their readers say what is missing."""
SIGNED = re.compile(r"(?m)^(# gpufix: \{|created-by = \"gpufix)")
_LARGEST = 8 * 2**20


def find_project_file(path: Path) -> Path:
    """`path`, or if it is a folder, the dependency file in it."""
    if not path.is_dir():
        return path
    ranks = list(_rank_files(path, _ORDER)) or list(_rank_files(path, _UNREADABLE))[:1]
    if not ranks:
        raise InputError(
            f"there is no dependency file in {path.absolute()}",
            remedy="Name packages, or a file with --for FILE. `resolve` also takes --recipe.",
        )
    first = _find_plainest(ranks[0]) or ranks[0][0]
    if not _find_plainest(ranks[0]) and not first.name.lower().endswith(".lock"):
        raise InputError(
            f"several files could be the project's: {', '.join(map(str, ranks[0]))}",
            remedy=f"Choose one, as in: {format_command(['--for', first])}",
        )
    files = (file for rank in ranks for file in rank if file != first)
    others = dict.fromkeys(file.relative_to(path).as_posix() for file in files)
    passed_over = f", not {' or '.join(others)} (--for FILE chooses another)" if others else ""
    log.info("Reading %s%s.", first, passed_over)
    return first


def has_project_file(folder: Path) -> bool:
    return any(_rank_files(folder, (*_ORDER, *_UNREADABLE)))


def _find_plainest(files: list[Path]) -> Path | None:
    """The one whose name starts all the others: env.yml, beside env_macos.yml."""
    plain = [one for one in files if all(file.stem.startswith(one.stem) for file in files)]
    return plain[0] if len(plain) == 1 else None


def _rank_files(folder: Path, order: Iterable[tuple[str, str]]) -> Iterator[list[Path]]:
    try:
        files = sorted([*folder.iterdir(), *folder.glob("requirements/*")], reverse=True)
    except OSError as error:
        problem = f"cannot read this folder: {error.strerror}"
        raise InputError(problem, where=str(folder), remedy="Name the file in it.") from error
    names = {file.relative_to(folder).as_posix().lower(): file for file in files}
    for pattern, content in order:
        named = (file for name, file in names.items() if re.fullmatch(pattern, name))
        if found := [file for file in named if _is_candidate(file, content)]:
            yield found


def _is_candidate(file: Path, content: str) -> bool:
    if not file.is_file() or (content and file.stat().st_size > _LARGEST):
        return False
    try:
        text = read_text(file)
    except InputError:
        return not content  # Reading it as the project says what is wrong with it.
    return bool(text.strip() and re.search(content, text) and not SIGNED.search(text))


def describe_recipes() -> dict[str, str]:
    """Each recipe's name, and its description: the first line of its file in `recipes/`."""
    files = _list_recipe_files().items()
    return {name: read_text(path).partition("\n")[0].lstrip("# ") for name, path in files}


def find_recipe(name: str) -> Path:
    files = _list_recipe_files()
    if path := files.get(name.strip().lower()):
        return path
    raise InputError(f"unknown recipe {name!r}", remedy=f"The recipes are {', '.join(files)}.")


def _list_recipe_files() -> dict[str, Path]:
    paths = sorted(locate_shipped("recipes").iterdir())
    return {path.stem: path for path in paths if path.suffix in (".txt", ".yml")}
