"""Picks packages and their versions out of listings, messages, paths and prose."""

import re
from functools import cache

from msgspec.structs import replace

from gpufix.catalog.packages import packages
from gpufix.catalog.symptoms import context
from gpufix.explanation.facts import Mention

_VERSION = (
    r"\d{1,4}(?:\.\d{1,5}){1,3}(?:(?:a|b|rc|\.post|\.dev)\d{1,9})?"
    r"(?:\+[a-z\d]{1,30}(?:\.(?!dist|egg|whl)[a-z\d]{1,12})?)?"
)
_MENTION = (
    r"(?<![\w.-])([a-z][a-z\d]{1,15}(?:[-_][a-z][a-z\d]{0,15}){0,4})(?:\[[\w,-]{1,30}\])?"
    r"((?:\.__version__\)?\n?| version(?: \([^)\n]{1,40}\))?|\nversion)?"
    r"(?:[ \t*`:=|'\"(-]{1,60}|(?<=\n))(?:is |v)?)"
    rf"({_VERSION})(?=([^\n]{{0,90}}))"
)
_NOT_INSTALLED = ("requir", "uninstall", "existing installation", "works", "worked", "built for")
_BUILD_STRING = r"^[ =]{1,40}(?:py[\d.]{2,4}_|gpu_)?(?:cu(?:da)?(\d\d?\.\d|\d{2,3})|(cpu))"
_TAG = r"(?:cu|cuda)(\d{2,3})(?![\d])|(cpu)"
_OF_A_BUILD = ("build", "built", "compiled", "version.cuda")
"""A text without any of these is not searched for what a package is built with."""


class Mentions:
    def __init__(self) -> None:
        self._found: dict[str, Mention] = {}
        self._cudas: dict[str, str] = {}

    def read(self, text: str) -> None:
        """Take in `text`, which is in lower case."""
        for found in re.finditer(_MENTION, text):
            name = _names().get(found[1].replace("_", "-"))
            before = text[max(found.start() - 60, 0) : found.start()].rpartition("\n")[2]
            before = before.removeprefix("name: ")
            clause = before.rpartition("you have")[2]
            if name and not any(word in clause for word in _NOT_INSTALLED):
                self._add(name, _mention(before, *found.groups()[1:]))
        if any(word in text for word in _OF_A_BUILD):
            for name, pattern in context().built_with.items():
                if name not in self._cudas and name in text and (built := re.search(pattern, text)):
                    self._cudas[name] = built[1].replace("none", "cpu")

    def _add(self, name: str, mention: Mention) -> None:
        known = self._found.get(name)
        if known is None or (mention.listed and not known.listed):
            self._found[name] = mention
        elif not known.cuda and mention.cuda and mention.version.startswith(known.version):
            self._found[name] = replace(mention, listed=known.listed)

    def packages(self) -> dict[str, Mention]:
        found = dict(self._found)
        for name, cuda in self._cudas.items():
            mention = found.get(name, Mention("", listed=False))
            found[name] = replace(mention, cuda=mention.cuda or cuda)
        return found


@cache
def _names() -> dict[str, str]:
    known = {alias: p.name for p in packages().values() for alias in p.conda_names}
    return known | {name: name for name in packages()} | context().aliases


def _mention(before: str, between: str, version: str, after: str) -> Mention:
    if have := re.match(rf"[^(]{{0,20}}\(you have ({_VERSION})", after):
        return _mention("", "==", have[1], "")
    conda = re.match(_BUILD_STRING, after)
    variant = conda or re.match(_TAG, version.partition("+")[2])
    cuda = (variant[1] or variant[2]) if variant else ""
    starts_line = not re.sub(r"\[\w{1,6}\]|\W", "", before)
    listed = starts_line and (between != " " or not after or bool(conda))
    return Mention(version, dotted(cuda), bool(conda), listed)


def dotted(cuda: str) -> str:
    """The version in a tag: "cuda11" is a major, and "cu92" is 9.2."""
    whole = not cuda.isdigit() or len(cuda) == 1 or (len(cuda) == 2 and cuda[0] == "1")
    return cuda if whole else f"{cuda[:-1]}.{cuda[-1]}"
