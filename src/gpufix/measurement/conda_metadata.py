"""Reads the CUDA, the Python and the requirements of a conda archive from its repodata."""

import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timezone

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from gpufix.catalog.conda import recipes
from gpufix.catalog.packages import name_for_conda, packages
from gpufix.conda.records import Record, location
from gpufix.conda.specs import pep440, split_spec
from gpufix.versions import admits, numbers, version

# As in cuda112py38h..., cuda_130py310h..., py3.6_cuda10.0.130_cudnn7.5.1_0 and py38_cu113.
_CUDA_MARK = re.compile(r"(?:cuda_?|_cu)(?:(\d+)\.(\d+)|(\d+)(\d))")
_CUDNN_MARK = re.compile(r"cudnn(\d+(?:\.\d+)*)")
_NOT_FOR_US = re.compile(r"cpu|rocm|pypy|cp\d+t\b")


class Listed(Record, frozen=True, kw_only=True):
    """One archive, as the channel's repodata lists it."""

    build_number: int = 0
    timestamp: int = 0

    @property
    def filename(self) -> str:
        return location(self.package())[2]

    @property
    def released(self) -> str:
        day = datetime.fromtimestamp(self.timestamp / 1000, timezone.utc).date()
        return day.isoformat() if self.timestamp else ""


def specifier_for(constraint: str) -> str:
    """PEP 440 for the part of a match spec after its name; "" for what that cannot express."""
    versions = re.sub(r"(?<=[<>=,|])\s+|\s+(?=[,|])", "", constraint).partition(" ")[0]
    *others, widest = (_clauses(option) for option in versions.split("|"))
    try:
        wide = SpecifierSet(widest)
    except InvalidSpecifier:
        return ""
    # Recipes write "11.0|11.0.*" for a series.
    covered = all((exact := pep440(other.removeprefix("=="))) and exact in wide for other in others)
    return widest if covered else ""


def _clauses(text: str) -> str:
    clauses = []
    for operator, number, star in re.findall(r"([<>=!~]*)([\w.]+?)(\.?\*)?(?:,|=|$)", text):
        if operator == "=" or (star and operator in ("", "==", "!=")):
            clauses.append(f"{'!=' if operator == '!=' else '=='}{number}.*")
        elif operator == "<":  # PEP 440 keeps out the pre-releases that conda needs "a0" for.
            clauses.append(f"<{re.sub(r'[.]?a0$', '', number)}")
        else:
            clauses.append(f"{operator or '=='}{number}")
    return ",".join(clauses)


def wanted_by(records: Iterable[Listed]) -> dict[str, str]:
    """Each dependency of `records`, by its name in the knowledge base, with its specifier."""
    clauses: dict[str, list[str]] = {}
    for record in records:
        for _, name, constraint in map(split_spec, record.depends or ()):
            clauses.setdefault(name_for_conda(name), []).extend(
                specifier_for(constraint).split(",")
            )
    return {name: ",".join(dict.fromkeys(filter(None, found))) for name, found in clauses.items()}


def least(specifier: str) -> str:
    """The oldest version that `specifier` names as allowed; "" if it has no lower bound."""
    return max(re.findall(r"(?:>=|==|~=)(\d+(?:\.\d+)*)", specifier), key=version, default="")


def cuda_mark(record: Listed) -> str:
    """The part of its build string that names its CUDA, such as "cuda112"."""
    found = _CUDA_MARK.search(record.build)
    return found[0] if found else ""


def cuda_of(record: Listed) -> str | None:
    """Its CUDA runtime; None for any but a CUDA build for ordinary CPython."""
    abi = [spec for spec in record.depends or () if spec.startswith("python_abi ")]
    if _NOT_FOR_US.search(" ".join([record.build, *abi])):
        return None
    if record.name in recipes().runtimes:
        return ".".join(record.version.split(".")[:2])
    if mark := _CUDA_MARK.search(record.build):
        return ".".join(filter(None, mark.groups()))
    wanted = wanted_by([record])
    specifier = next((wanted[name] for name in recipes().runtimes if wanted.get(name)), "")
    if not (oldest := least(specifier)):
        return None
    major, minor = (*numbers(oldest), 0)[:2]
    # A library for all of a major is made with a late toolkit, not with the first that it admits.
    whole = minor == 0 and admits(specifier, f"{major}.1")
    return str(major) if whole and "python" not in wanted else f"{major}.{minor}"


def cudnn_of(records: Sequence[Listed]) -> str | None:
    """The cuDNN that the first of `records` was built against: conda pins from there upwards."""
    mark = _CUDNN_MARK.search(records[0].build)
    found = mark[1] if mark else least(wanted_by(records).get("cudnn", ""))
    return ".".join(found.split(".")[:3]) or None


def python_of(record: Listed) -> str:
    """The Python that it is built for, such as "3.11"; "" if it runs on several or needs none."""
    wanted = wanted_by([record])
    for specifier in (wanted.get("python_abi", ""), wanted.get("python", "")):
        major, minor = (*numbers(least(specifier) or "0"), 0)[:2]
        if major and not admits(specifier, f"{major}.{minor + 1}"):
            return f"{major}.{minor}"
    return ""


def parts_of(record: Listed, installed: Sequence[Listed]) -> Iterator[Listed]:
    """`record`, and the packages that its recipe split off: libtorch, tensorflow-base...

    They are the dependencies that it pins to its own version and that are no other family.
    """
    waiting = {r.name: r for r in installed if r.version == record.version and r != record}
    queue = [record]
    for current in queue:
        yield current
        for _, name, constraint in map(split_spec, current.depends or ()):
            own = name_for_conda(name) == record.name or name_for_conda(name) not in packages()
            if own and name in waiting and specifier_for(constraint).startswith("=="):
                queue.append(waiting.pop(name))
