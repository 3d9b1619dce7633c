"""Reads the CUDA, the Python and the requirements of a conda archive from its repodata."""

import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timezone

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from gpufix.catalog.conda import load_conda_recipes
from gpufix.catalog.packages import packages, translate_conda_name
from gpufix.conda.records import PackageRecord, split_location
from gpufix.conda.specs import parse_pep440, split_spec
from gpufix.versions import admits, parse_numbers, version

# As in cuda112py38h..., cuda_130py310h..., py3.6_cuda10.0.130_cudnn7.5.1_0 and py38_cu113.
_CUDA_MARK = re.compile(r"(?:cuda_?|_cu)(?:(\d+)\.(\d+)|(\d+)(\d))")
_CUDNN_MARK = re.compile(r"cudnn(\d+(?:\.\d+)*)")
_NOT_FOR_US = re.compile(r"cpu|rocm|pypy|cp\d+t\b")


class RepodataRecord(PackageRecord, frozen=True, kw_only=True):
    """One archive, as the channel's repodata lists it."""

    build_number: int = 0
    timestamp: int = 0

    @property
    def filename(self) -> str:
        return split_location(self.package())[2]

    @property
    def released(self) -> str:
        day = datetime.fromtimestamp(self.timestamp / 1000, timezone.utc).date()
        return day.isoformat() if self.timestamp else ""


def convert_constraint(constraint: str) -> str:
    """PEP 440 for the part of a match spec after its name; "" for what that cannot express."""
    versions = re.sub(r"(?<=[<>=,|])\s+|\s+(?=[,|])", "", constraint).partition(" ")[0]
    *others, widest = (_convert_clauses(option) for option in versions.split("|"))
    try:
        wide = SpecifierSet(widest)
    except InvalidSpecifier:
        return ""
    # Recipes write "11.0|11.0.*" for a series.
    covered = all(
        (exact := parse_pep440(other.removeprefix("=="))) and exact in wide for other in others
    )
    return widest if covered else ""


def _convert_clauses(text: str) -> str:
    clauses = []
    for operator, number, star in re.findall(r"([<>=!~]*)([\w.]+?)(\.?\*)?(?:,|=|$)", text):
        if operator == "=" or (star and operator in ("", "==", "!=")):
            clauses.append(f"{'!=' if operator == '!=' else '=='}{number}.*")
        elif operator == "<":  # PEP 440 keeps out the pre-releases that conda needs "a0" for.
            clauses.append(f"<{re.sub(r'[.]?a0$', '', number)}")
        else:
            clauses.append(f"{operator or '=='}{number}")
    return ",".join(clauses)


def collect_dependencies(records: Iterable[RepodataRecord]) -> dict[str, str]:
    """Each dependency of `records`, by its name in the knowledge base, with its specifier."""
    clauses: dict[str, list[str]] = {}
    for record in records:
        for _, name, constraint in map(split_spec, record.depends or ()):
            found = convert_constraint(constraint).split(",")
            clauses.setdefault(translate_conda_name(name), []).extend(found)
    return {name: ",".join(dict.fromkeys(filter(None, found))) for name, found in clauses.items()}


def find_lower_bound(specifier: str) -> str:
    """The oldest version that `specifier` names as allowed; "" if it has no lower bound."""
    return max(re.findall(r"(?:>=|==|~=)(\d+(?:\.\d+)*)", specifier), key=version, default="")


def read_cuda_mark(record: RepodataRecord) -> str:
    """The part of its build string that names its CUDA, such as "cuda112"."""
    found = _CUDA_MARK.search(record.build)
    return found[0] if found else ""


def read_cuda(record: RepodataRecord) -> str | None:
    """Its CUDA runtime; None for any but a CUDA build for ordinary CPython."""
    abi = [spec for spec in record.depends or () if spec.startswith("python_abi ")]
    if _NOT_FOR_US.search(" ".join([record.build, *abi])):
        return None
    runtimes = load_conda_recipes().runtimes
    if record.name in runtimes:
        return ".".join(record.version.split(".")[:2])
    if mark := _CUDA_MARK.search(record.build):
        return ".".join(filter(None, mark.groups()))
    wanted = collect_dependencies([record])
    specifier = next(filter(None, map(wanted.get, runtimes)), "")
    if not (oldest := find_lower_bound(specifier)):
        return None
    major, minor = (*parse_numbers(oldest), 0)[:2]
    # A library for all of a major is made with a late toolkit, not with the first that it admits.
    whole = minor == 0 and admits(specifier, f"{major}.1")
    return str(major) if whole and "python" not in wanted else f"{major}.{minor}"


def read_cudnn(records: Sequence[RepodataRecord]) -> str | None:
    """The cuDNN that the first of `records` was built against: conda pins from there upwards."""
    mark = _CUDNN_MARK.search(records[0].build)
    found = mark[1] if mark else find_lower_bound(collect_dependencies(records).get("cudnn", ""))
    return ".".join(found.split(".")[:3]) or None


def read_python(record: RepodataRecord) -> str:
    """The Python that it is built for, such as "3.11"; "" if it runs on several or needs none."""
    wanted = collect_dependencies([record])
    for specifier in (wanted.get("python_abi", ""), wanted.get("python", "")):
        major, minor = (*parse_numbers(find_lower_bound(specifier) or "0"), 0)[:2]
        if major and not admits(specifier, f"{major}.{minor + 1}"):
            return f"{major}.{minor}"
    return ""


def list_recipe_parts(
    record: RepodataRecord, installed: Sequence[RepodataRecord]
) -> Iterator[RepodataRecord]:
    """`record`, and the packages that its recipe split off: libtorch, tensorflow-base...

    They are the dependencies that it pins to its own version and that are no other family.
    """
    waiting = {r.name: r for r in installed if r.version == record.version and r != record}
    queue = [record]
    for current in queue:
        yield current
        for _, name, constraint in map(split_spec, current.depends or ()):
            family = translate_conda_name(name)
            own = family == record.name or family not in packages()
            if own and name in waiting and convert_constraint(constraint).startswith("=="):
                queue.append(waiting.pop(name))
