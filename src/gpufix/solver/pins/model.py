"""The limits that a project puts on ordinary packages, and the versions next to them."""

from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct
from packaging.version import Version

from gpufix.conda.specs import get_spec_name, parse_pep440, split_spec
from gpufix.conflicts import LockConflict
from gpufix.lockfiles.direct import is_direct
from gpufix.project.model import Entry, Project
from gpufix.stack.model import Resolution
from gpufix.stack.remainder import list_decided
from gpufix.stack.request import select_applicable
from gpufix.stack.spellings import rewrite_project
from gpufix.versions import find_exact_version, normalise_name, specifier

_LOWER_BOUNDS = ("==", "===", ">=", ">", "~=")


class Pin(Struct, frozen=True, kw_only=True):
    """All the lines that limit one package."""

    name: str
    specifier: str
    written: str
    """As a change shows it."""
    conda_names: tuple[str, ...]
    """Empty if all its lines are pip's. conda has both typing-extensions and typing_extensions."""
    opaque: bool
    """It says more than `specifier`: a build string, or a version that PEP 440 cannot hold."""
    lines: int = 1
    """How many different limits the project puts on it."""

    def admits(self, version: str) -> bool:
        parsed = parse_pep440(version)
        return bool(parsed and specifier(self.specifier).contains(parsed, prereleases=True))


def find_pins(project: Project, resolution: Resolution) -> dict[str, Pin]:
    """The pins that the stack leaves to uv and conda."""
    decided, project = list_decided(resolution), rewrite_project(project, resolution.rewrites)
    lines: dict[str, list[Entry]] = {}
    for entry in select_applicable((*project.entries, *project.constraints), resolution.target):
        if entry.name and entry.name not in decided and _get_limit(entry):
            lines.setdefault(entry.name, []).append(entry)
    pins = {name: _make_pin(name, entries) for name, entries in lines.items()}
    return _find_patch_pin(project, resolution) | pins


def _find_patch_pin(project: Project, resolution: Resolution) -> dict[str, Pin]:
    """conda installs the Python itself, and so has to have the patch release that is pinned."""
    exact = find_exact_version(project.python) if project.conda else None
    if not exact or not exact.startswith(f"{resolution.target.python}."):
        return {}
    pin = Pin(
        name="python", specifier=f"=={exact}", written=exact, conda_names=("python",), opaque=False
    )
    return {"python": pin}


def _get_limit(entry: Entry) -> str:
    if is_direct(entry.text):
        return ""
    if entry.installer == "conda":
        return split_spec(entry.text)[2]
    return str(entry.requirement.specifier) if entry.requirement else ""


def _make_pin(name: str, entries: Sequence[Entry]) -> Pin:
    clauses = [str(e.requirement.specifier) if e.requirement else "" for e in entries]
    limits = dict.fromkeys(map(_get_limit, entries))
    return Pin(
        name=name,
        specifier=",".join(dict.fromkeys(filter(None, clauses))).replace("===", "=="),
        written=" and ".join(limit.lstrip("=") for limit in limits),
        conda_names=tuple(get_spec_name(e.text) for e in entries if e.installer == "conda"),
        lines=len(limits),
        opaque=not all(clauses) or any(entry.build for entry in entries),
    )


def find_involved(conflict: LockConflict, pins: Iterable[Pin]) -> list[str]:
    """The pinned packages that the conflict is about, in its order."""
    names = {normalise_name(n): pin.name for pin in pins for n in (pin.name, *pin.conda_names)}
    return list(dict.fromkeys(names[name] for name in conflict.packages if name in names))


def _list_edges(specifiers: str, operators: Sequence[str] = ()) -> Iterator[Version]:
    for clause in specifier(specifiers):
        edge = parse_pep440(clause.version.removesuffix(".*").partition("+")[0])
        if edge and (not operators or clause.operator in operators):
            yield edge


def list_floors(specifiers: str) -> Iterator[Version]:
    return _list_edges(specifiers, _LOWER_BOUNDS)


def drop_upper_limit(specifiers: str) -> str:
    """`specifiers` with no limit from above."""
    floor = max(list_floors(specifiers), default=None)
    return f">={floor}" if floor else ""


def find_edge_below(specifiers: str, version: Version) -> Version | None:
    """Where a move up from `specifiers` to `version` starts; None for a move down."""
    return max((edge for edge in _list_edges(specifiers) if edge <= version), default=None)


def find_nearest(specifiers: str, versions: Sequence[Version]) -> Version | None:
    """The one of `versions` (oldest first) to move a pin to.

    For ==1.2.3 that is 1.2.4, else 1.2.2, else 1.3.0, else 1.1.9.
    """
    edge = max(_list_edges(specifiers), default=None)
    if edge is None:
        return None
    above = [version for version in versions if version >= edge][:1]
    below = [version for version in versions if version < edge][-1:]
    return min([*above, *below], key=lambda v: v.release[:2] != edge.release[:2], default=None)


def list_series_between(low: Version, high: Version) -> list[str]:
    """Upper bounds that rise from `low` to `high`, for a package whose releases are not listed."""
    exact = [f"<={low}"] if len(low.release) > 2 and low < high else []
    if low.major == high.major:
        return exact + [f"<{low.major}.{minor + 1}" for minor in range(low.minor, high.minor)]
    minors = [f"<{low.major}.{low.minor + step}" for step in range(1, 9)]
    return exact + minors + [f"<{major + 1}" for major in range(low.major, high.major)]
