"""Reduces findings to one for each fault, with the root cause first.

A package from outside the environment that hides the environment's own is such a cause.
"""

from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from gpufix.catalog.packages import is_library, packages
from gpufix.doctor.fixes import OUTSIDE, describe_how_to_hide
from gpufix.environment.inventory import Inventory
from gpufix.findings import Cause, Finding, sort_errors_first
from gpufix.fit import LAST_RESORT

_ORDER: tuple[Cause, ...] = (
    "driver-broken",
    "known-bad-build",
    "cpu-only-build",
    "gpu-arch-unsupported",
    "driver-too-old",
    "package-mismatch",
    "library-conflict",
    "missing-library",
    "toolchain-mismatch",
)
_CONFIDENCE = ("certain", "likely", "possible")
_SPREADING = ("cpu-only-build", "gpu-arch-unsupported", "driver-too-old")
"""A framework that has one of these faults usually shares it with its extensions and libraries."""
_LOADING = ("missing-library", "library-conflict", "package-mismatch")


def find_root_causes(
    findings: Iterable[Finding], first: Iterable[Finding] = ()
) -> tuple[Finding, ...]:
    """Merge each finding that follows from another into that one's evidence.

    If torch is too new for the driver, so is its torchvision, and only torch is reported. The
    findings in `first` are never merged away, and keep their order.
    """
    roots: dict[Finding, list[Finding]] = {finding: [] for finding in first}
    for finding in sort_errors_first(sorted(dict.fromkeys(findings), key=_rank)):
        root = next((root for root in roots if _is_cause_of(root, finding)), None)
        if root:
            roots[root].append(finding)
        else:
            roots[finding] = []
    return sort_errors_first(_merge_echoes(root, echoes) for root, echoes in roots.items())


def _rank(finding: Finding) -> tuple[int, int, bool]:
    cause = _ORDER.index(finding.cause) if finding.cause in _ORDER else len(_ORDER)
    return _CONFIDENCE.index(finding.confidence), cause, _is_about_dependent(finding)


def _is_about_dependent(finding: Finding) -> bool:
    """Whether it is about a package that goes along with a framework."""
    if not finding.packages:
        return False
    family = packages().get(finding.packages[0])
    return family is None or family.kind != "framework"


def _is_cause_of(root: Finding, other: Finding) -> bool:
    """Whether `other` is only a consequence of `root`."""
    if root.severity == "warning" and other.severity == "error":
        return False
    if not (root.packages and other.packages):
        return False
    if root.cause == other.cause == "driver-too-old" and (
        other.severity == "error"
        or (root.severity == "error" and other.packages[0] not in packages())
    ):
        return True
    same = other.packages[0] == root.packages[0]
    if root.cause == other.cause and root.cause in _SPREADING:
        return root.severity == other.severity and (same or _is_about_part_of(other, root))
    if root.cause == "known-bad-build":
        return same and other.cause == "gpu-arch-unsupported" and root.severity == "error"
    if root.cause == "cpu-only-build":
        involved = root.packages[0] in other.packages
        return involved and other.cause in _LOADING and not _has_cited_rule(other)
    if root.cause == "library-conflict" and root.remedy != "repair" and other.cause != root.cause:
        return False  # Its fix is a step in the shell, which cures nothing else.
    if root.cause in _LOADING and other.cause == "cpu-only-build":
        return same  # What is left of a damaged package can look like a CPU build.
    if root.cause == other.cause == "missing-library" and is_library(root.packages[0]):
        return True  # Its users miss what a damaged library has lost.
    of_libraries = all(map(is_library, root.packages))
    if root.cause == "library-conflict" and of_libraries and not _has_cited_rule(root):
        # Libraries for two CUDAs have written over each other, and so disagree with everything.
        return other.cause in _LOADING and not set(root.packages).isdisjoint(other.packages)
    if root.cause in _LOADING and other.cause in _LOADING and not _has_cited_rule(root, other):
        return _is_echo(root, other)
    return False


def _is_about_part_of(other: Finding, root: Finding) -> bool:
    """Whether `other` is about an extension of `root`'s package, or about a library."""
    family = packages().get(other.packages[0])
    if family and family.extends:
        return family.extends == root.packages[0]
    return bool(family) and _is_about_dependent(other)


def _has_cited_rule(*findings: Finding) -> bool:
    """Whether one comes from a catalog rule. Such a finding is never a mere consequence."""
    return any(finding.rule not in (None, LAST_RESORT) for finding in findings)


def _is_echo(root: Finding, other: Finding) -> bool:
    """Whether `other` is `root`'s mismatch again, seen in a library or an extension."""
    if other.packages[0] == root.packages[0]:
        return True
    if other.rule == LAST_RESORT and root.severity == "error":
        return bool(set(other.packages) & set(root.packages))
    about = {_get_host(name) for name in other.packages if not is_library(name)}
    return bool(about) and about <= set(root.packages) and _is_mismatch(root, other)


def _is_mismatch(root: Finding, other: Finding) -> bool:
    """False if `other` is between an extension and its own host, which is a separate fault."""
    leaders = [_get_host(name) for name in other.packages]
    return len(set(leaders)) == len(leaders) or other.packages[0] in root.packages


def _get_host(name: str) -> str:
    """The host of an extension ("torch" for "torchvision"), or else the name itself."""
    family = packages().get(name)
    return family.extends if family and family.extends else name


def _merge_echoes(root: Finding, echoes: Sequence[Finding]) -> Finding:
    """`root`, with the evidence of its consequences and the names of the packages they affect."""
    own = [f for f in echoes if f.packages[:1] == root.packages[:1] and f.cause != root.cause]
    added = (line for finding in own for line in (finding.summary, *finding.evidence))
    named = (name for f in echoes if f.rule != LAST_RESORT for name in f.packages[:1])
    others = [name for name in dict.fromkeys(named) if name not in root.packages]
    shown = [name for name in others if not is_library(name)]
    shown += ["its CUDA libraries"] if len(shown) < len(others) else []
    also = [f"this also affects {', '.join(shown)}"] if shown else []
    return replace(
        root,
        evidence=tuple(dict.fromkeys((*root.evidence, *added, *also))),
        packages=(*root.packages, *others),
    )


def add_shadows(found: Inventory, findings: Sequence[Finding]) -> tuple[Finding, ...]:
    """Add a finding for packages from outside that hide the environment's own.

    The faults of those packages become its evidence, since the fix is to stop importing them.
    """
    shadows, rest = [], list(findings)
    for shadow in _find_shadows(found):
        # A torch in the user site usually has its CUDA libraries there too.
        place = next(p.site.place for p in found.gpu.packages if p.name == shadow.packages[0])
        intruders = {p.name for p in found.gpu.packages if p.site.place == place}
        effects = [f for f in rest if shadow.severity == "error" and intruders & set(f.packages)]
        rest = [finding for finding in rest if finding not in effects]
        said = (finding.summary for finding in effects if finding.severity == "error")
        shadows.append(replace(shadow, evidence=(*shadow.evidence, *said)))
    return sort_errors_first([*shadows, *rest])


def _find_shadows(found: Inventory) -> Iterator[Finding]:
    """One for each place whose packages hide other versions in the environment."""
    own = {c.name: c for c in reversed(found.copies) if c.site.place == "environment"}
    for place in OUTSIDE:
        hiding = [
            package
            for package in found.gpu.packages
            if package.site.place == place and package.name in own
            if own[package.name].version != package.version
        ]
        if not hiding:
            continue
        # For a system Python, the user site is how a user gets a newer release.
        meant = found.env.kind == "system" or all(is_library(p.name) for p in hiding)
        where = place if place == "PYTHONPATH" else f"the {place}"
        yield Finding(
            cause="library-conflict",
            severity="warning" if meant else "error",
            summary=f"{hiding[0]} from {where} hides the environment's {own[hiding[0].name]}.",
            evidence=tuple(f"{package} is imported from {package.site.path}" for package in hiding),
            fix=describe_how_to_hide(hiding[0], found.env),
            packages=tuple(package.name for package in hiding),
        )
