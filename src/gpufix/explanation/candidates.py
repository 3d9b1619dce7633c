"""The builds that a package in a report can be, and how likely each is."""

from collections.abc import Sequence

from gpufix.catalog.builds import Build
from gpufix.catalog.lookup import Catalog
from gpufix.catalog.packages import packages
from gpufix.catalog.symptoms import is_judged, load_explain_tables
from gpufix.explanation.facts import Facts, Mention
from gpufix.fit import family
from gpufix.fit.verdict import NO_VERSION
from gpufix.versions import agree

Choice = list[tuple[Build, float]]
"""Builds with their chances, the likeliest first."""

PROGRAM = "the program"
"""Stands for a package in a text that names a CUDA and no framework."""
_DEFAULT_SOURCE = 0.7
"""The chance that a version without a local tag is PyPI's build, or that of a conda selector."""
_AS_STATED, _DESPITE_STATED = 0.55, 0.35
"""If the text states another CUDA than PyPI's: the chances of that CUDA's build, and of PyPI's."""
_LOOSE_CUDA = 0.5
"""The chance that a bare "CUDA 11.8" in the text is the CUDA of the failing code."""


def list_choices(facts: Facts, installed: Sequence[Build]) -> list[Choice]:
    """The possible builds of each package, frameworks first. One with none known is left out."""
    catalog, exact = Catalog(), {build.name: build for build in installed}
    choices: list[Choice] = [[(build, 1)] for build in exact.values()]
    for name, mention in facts.packages.items():
        if is_judged(name) and name not in exact:
            if builds := _select_matching(catalog.builds(name, facts.likely_platform), mention):
                choices.append(_weigh(builds, facts))
            elif mention.cuda:
                choices.append([(_make_told_build(name, mention, facts), 1)])
    choices.sort(key=lambda choice: _rank(choice[0][0]))
    toolkit = None if facts.python else facts.toolkit  # Only a native program is sure to use it.
    runtime = _find_conda_cuda(facts) or facts.stated_cuda or toolkit
    if runtime and not any(map(is_framework, choices)):
        choices.append([(_make_told_build(PROGRAM, Mention("", runtime), facts), _LOOSE_CUDA)])
    return choices


def is_framework(choice: Choice) -> bool:
    """A carrier counts as a framework if it holds CUDA code itself, as an old jaxlib does."""
    build = choice[0][0]
    kind = family(build).kind
    return kind == "framework" or (kind == "carrier" and bool(build.cuda))


def _rank(build: Build) -> tuple[int, int]:
    package = family(build)
    return ("framework", "extension", "carrier", "library").index(package.kind), package.rank


def _select_matching(builds: Sequence[Build], mention: Mention) -> list[Build]:
    public, _, local = mention.version.partition("+")
    same = [b for b in builds if b.version == public]
    if not same and public.count(".") == 1:
        same = [b for b in builds if b.version.startswith(f"{public}.")]
    if mention.cuda == "cpu":
        return [b for b in same if not b.cuda]
    if mention.cuda:
        same = [b for b in same if b.cuda and agree(b.cuda, mention.cuda, 2)]
    if local:
        # torch reports a tag that its wheel on PyPI does not have in its name.
        return [b for b in same if b.local == local] or (same if mention.cuda else [])
    return [b for b in same if b.conda] or same if mention.conda else same


def _weigh(builds: Sequence[Build], facts: Facts) -> Choice:
    archs, runtime = set(facts.torch_archs), _find_conda_cuda(facts)
    builds = [b for b in builds if b.code and set(b.code[0].archs) == archs] or builds
    of_conda = [b for b in builds if b.conda and b.cuda and runtime and agree(b.cuda, runtime, 2)]
    of_pypi = [b for b in builds if b.source == "pypi"]
    if facts.platform == "win-64" and any(b.cuda for b in builds):
        of_pypi = [b for b in of_pypi if b.cuda]  # Who reports a CUDA error has a CUDA build.
    stated = facts.stated_cuda or ""
    as_stated = [b for b in builds if b.cuda and "." in stated and agree(b.cuda, stated, 2)]
    if as_stated and not of_conda and not set(as_stated) & set(of_pypi):
        return _share_out(builds, (as_stated, _AS_STATED), (of_pypi, _DESPITE_STATED))
    return _share_out(builds, (of_conda or of_pypi, _DEFAULT_SOURCE))


def _share_out(builds: Sequence[Build], *favoured: tuple[list[Build], float]) -> Choice:
    """Splits each favoured group's chance among its builds, and the rest among the others."""
    others = [build for build in builds if not any(build in group for group, _ in favoured)]
    groups = [*favoured, (others, 1 - sum(chance for _, chance in favoured))]
    total = sum(chance for group, chance in groups if group)
    return [(build, chance / total / len(group)) for group, chance in groups for build in group]


def _find_conda_cuda(facts: Facts) -> str:
    runtimes = load_explain_tables().runtimes
    selector = next((facts.packages[n] for n in runtimes if n in facts.packages), None)
    return ".".join(selector.version.split(".")[:2]) if selector else ""


def _make_told_build(name: str, mention: Mention, facts: Facts) -> Build:
    """A build that the catalog lacks, made from the version and CUDA in the text."""
    public, _, local = mention.version.partition("+")
    runtime = None if mention.cuda == "cpu" else mention.cuda
    extension = name in packages() and packages()[name].kind != "framework"
    return Build(
        name=name,
        version=public or NO_VERSION,
        local=local,
        source="",
        platform=facts.likely_platform,
        evidence="documented",
        cuda=runtime,
        carries=("cudnn", "cublas") if runtime and not extension else (),
    )
