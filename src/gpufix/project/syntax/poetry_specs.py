"""Turns Poetry's constraints into PEP 440 specifiers and PEP 508 markers.

https://python-poetry.org/docs/dependency-specification/
"""

import re

from packaging.specifiers import InvalidSpecifier, Specifier, SpecifierSet

from gpufix.errors import InputError
from gpufix.project.syntax.markers import join_markers
from gpufix.project.syntax.pip_specs import modernise

_CLAUSE = re.compile(r"(\^|~=?|[<>=!]=*)?\s*v?((?:\d+!(?!=))?[^\s,<>=!^~]+)")
_OR = re.compile(r"\|\|?")


def translate_constraint(constraint: str, origin: str) -> list[str]:
    """Each alternative of a constraint such as `^1.2 || 2.*`, as PEP 440."""
    parts = map(_CLAUSE.findall, _OR.split(constraint))
    ranges = (",".join(_translate_clause(*clause) for clause in clauses) for clauses in parts)
    try:
        return [str(SpecifierSet(modernise(one))) for one in ranges]
    except InvalidSpecifier:
        problem = f"not a version constraint: {constraint[:200]!r}"
        raise InputError(problem, where=origin, remedy="Write it as ^1.2 or >=1.2,<2.") from None


def make_python_marker(constraint: str, origin: str) -> str:
    ranges = [
        join_markers(*sorted(map(_make_python_clause, SpecifierSet(specifier))))
        for specifier in translate_constraint(constraint, origin)
    ]
    return " or ".join(ranges) if all(ranges) else ""


def make_platform_marker(constraint: str) -> str:
    """For a constraint such as `linux || darwin` or `!=win32`."""
    choices = [
        join_markers(*(f'sys_platform {"!=" if no else "=="} "{name}"' for no, name in clauses))
        for clauses in map(re.compile(r"(!?)=*\s*(\w+)").findall, _OR.split(constraint))
    ]
    return " or ".join(choices) if all(choices) else ""


def _make_python_clause(clause: Specifier) -> str:
    # To Poetry, ">3.9" admits 3.9.1, and "<=3.9" does not.
    exact = clause.version.count(".") > 1 or clause.operator in (">", "<=", "!=")
    return f'python_{"full_" * exact}version {clause.operator} "{clause.version}"'


def _translate_clause(operator: str, version: str) -> str:
    version = re.sub(r"(\.[xX*])+$", ".*", version)
    if version in ("*", "x", "X"):
        return ""
    release = re.match(r"(\d+!|)(\d+(?:\.\d+)*)", version)
    if operator not in ("^", "~") or not release:
        return f"{'==' if operator in ('', '=') else operator}{version}"
    parts = [int(part) for part in release[2].split(".")]
    fixed = 1 if operator == "~" else next((at for at, n in enumerate(parts) if n), len(parts))
    *head, last = parts[: fixed + 1]
    return f">={version},<{release[1]}{'.'.join(map(str, [*head, last + 1]))}"
