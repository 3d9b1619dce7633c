"""Cuts the text of a requirements file into lines, and a line into a requirement and options.

The format: https://pip.pypa.io/en/stable/reference/requirements-file-format/
"""

import re
from collections.abc import Iterator

from gpufix.errors import InputError
from gpufix.system.redaction import escape_logins

LINE_LIMIT = 200_000
_REQUIREMENT_LIMIT = 4096

_SHORT = {
    "-r": "--requirement",
    "-c": "--constraint",
    "-e": "--editable",
    "-i": "--index-url",
    "-f": "--find-links",
    "-C": "--config-settings",
    "-U": "--upgrade",
}
FILE_WIDE = {
    "--no-index": False,
    "--pre": False,
    "--prefer-binary": False,
    "--require-hashes": False,
    "--no-binary": True,
    "--only-binary": True,
    "--trusted-host": True,
    "--use-feature": True,
    "--all-releases": True,
    "--only-final": True,
}
"""The options that are passed on as they are, and whether each takes a value."""
_OPTIONS = {
    **FILE_WIDE,
    **dict.fromkeys(_SHORT.values(), True),
    **dict.fromkeys(("--extra-index-url", "--hash", "--global-option", "--install-option"), True),
    **dict.fromkeys(("--upgrade", "--no-deps", "--no-build-isolation", "--no-cache-dir"), False),
    "--no-require-hashes": False,
}
_COMMENT = re.compile(r"(^|\s)#.*")
_FIRST_OPTION = re.compile(r"(?:^|\s)(?=--?[A-Za-z])")
_WORD = re.compile(r"""(?:[^\s"']+|"[^"]*"|'[^']*'|["'])+""")
_QUOTED = re.compile(r"""(["'])(.*?)\1""")
_INVISIBLE = dict.fromkeys(map(ord, "\u200b\ufeff")) | dict.fromkeys(map(ord, "\t\xa0\u3000"), " ")


def split_logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Each line that says something, continuations joined, with the number that it starts on."""
    pieces: list[str] = []
    for number, raw in enumerate([*text.translate(_INVISIBLE).split("\n"), ""], 1):
        line = _COMMENT.sub("", raw).rstrip()
        pieces.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            if joined := "".join(pieces).strip().rstrip("\\ "):
                yield number - len(pieces) + 1, joined
            pieces.clear()


def split_line(line: str, origin: str) -> tuple[str, list[tuple[str, str]]]:
    """The requirement of a line ("" for none), and its options by long name with their values."""
    check_length(line, origin, LINE_LIMIT)
    requirement, *rest = _FIRST_OPTION.split(escape_logins(line), maxsplit=1)
    words = iter(_WORD.findall("".join(rest)))
    options = []
    for word in words:
        if not word.startswith("-"):
            requirement += f" {word}"
            continue
        name, value = _parse_option(word, origin)
        if _OPTIONS[name] and not (value := value or next(words, "")):
            raise InputError(f"{name} has no value", where=origin, remedy="Add it on this line.")
        options.append((name, _QUOTED.sub(r"\2", value)))
    for text in (requirement, *(value for _, value in options)):
        check_length(text, origin)
    return requirement.strip(), options


def check_length(text: str, origin: str, limit: int = _REQUIREMENT_LIMIT) -> None:
    if len(text) > limit:
        problem = f"longer than the limit of {limit:,} characters"
        raise InputError(problem, where=origin, remedy="Check that this is a requirements file.")


def _parse_option(word: str, origin: str) -> tuple[str, str]:
    if short := _SHORT.get(word[:2]) or _SHORT.get(word[:2].lower()):
        return short, word[2:].removeprefix("=")
    typed, _, value = word.partition("=")
    typed = typed.lower()
    # pip takes any abbreviation that is not ambiguous, such as --extra-index.
    names = [typed] if typed in _OPTIONS else [name for name in _OPTIONS if name.startswith(typed)]
    if len(names) != 1:
        remedy = "Correct or remove it; pip refuses it too."
        raise InputError(f"unknown option {typed[:40]!r}", where=origin, remedy=remedy)
    return names[0], value
