"""conda's order of versions, which unlike PEP 440's holds such ones as 1.1.1w and 9e.

See https://github.com/conda/ceps/blob/main/cep-0033.md.
"""

import operator
import re
from fnmatch import fnmatchcase
from itertools import zip_longest

_Part = tuple[int, int, str]
_ZERO: _Part = (2, 0, "")
_WORDS: dict[str, _Part] = {"dev": (0, 0, ""), "post": (3, 0, "")}
_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def meets(version: str, term: str) -> bool:
    """Whether `version` meets one term of a spec, such as ">=1.2", "1.2.*" or "1.2"."""
    sign, wanted = re.findall(r"([<>=!~]*)(.*)", term)[0]
    stem = wanted.rstrip(".*")
    if sign in _ORDERS:
        return bool(_ORDERS[sign](_compare(version, stem), 0))
    if sign == "~=":
        return _compare(version, stem) >= 0 and _is_in_series(version, stem.rpartition(".")[0])
    if not stem or "*" in stem:
        same = fnmatchcase(version, wanted)
    elif sign == "=" or wanted.endswith("*"):
        same = _is_in_series(version, stem)
    else:
        same = _compare(version, stem) == 0
    return not same if sign == "!=" else same


def _compare(one: str, other: str) -> int:
    """-1, 0 or 1. A part that one of them lacks counts as 0."""
    for ours, theirs in zip(_parse(one), _parse(other), strict=True):
        for left, right in zip_longest(ours, theirs, fillvalue=[_ZERO]):
            for a, b in zip_longest(left, right, fillvalue=_ZERO):
                if a != b:
                    return -1 if a < b else 1
    return 0


def _is_in_series(version: str, series: str) -> bool:
    """A letter starts a new part, so 9e is a 9.*."""
    ours, (*whole, last) = _parse(version)[0], _parse(series)[0]
    ours += [[]] * (len(whole) + 1)
    pairs = [*zip(ours, whole, strict=False), (ours[len(whole)][: len(last)], last)]
    return all(a == b for pair in pairs for a, b in zip_longest(*pair, fillvalue=_ZERO))


def _parse(version: str) -> tuple[list[list[_Part]], list[list[_Part]]]:
    """The components of its epoch and release, and those of its local tag."""
    epoch, _, rest = version.lower().rpartition("!")
    release, _, local = rest.partition("+")
    return _split_components(f"{epoch or 0}.{release}"), _split_components(local)


def _split_components(text: str) -> list[list[_Part]]:
    pieces = (piece if piece[:1].isdigit() else f"0{piece}" for piece in re.split(r"[._-]", text))
    return [list(map(_parse_part, re.findall(r"[0-9]+|[^0-9]+", piece))) for piece in pieces]


def _parse_part(run: str) -> _Part:
    """Sorts "dev" before other words, those before numbers, and "post" last."""
    return (2, int(run), "") if run.isdecimal() else _WORDS.get(run, (1, 0, run))
