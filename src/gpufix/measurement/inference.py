"""Guesses the builds that an index such as PyTorch's has and the catalog does not know yet."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from gpufix.catalog.builds import Build, Code
from gpufix.catalog.packages import packages
from gpufix.versions import version


def infer_builds(known: Sequence[Build]) -> Iterator[Build]:
    """torch 2.13.0+cu129 is inferred from the release before it in cu129, and from 2.13.0+cu130.

    It gets only the GPU code that both have, since newer releases drop old GPUs.
    """
    tagged = [b for b in known if b.cuda and b.local and b.local == b.index]
    releases: dict[str, list[Build]] = {}
    folders: dict[tuple[str, str], list[Build]] = {}
    for build in sorted(tagged, key=lambda b: (version(b.version), version(b.cuda or "0"))):
        releases.setdefault(build.version, []).append(build)
        folders.setdefault((build.source, build.index), []).append(build)
    for (_, index), folder in folders.items():
        for release, twins in releases.items():
            earlier = [b for b in folder if version(b.version) < version(release)]
            if earlier and all(twin.index != index for twin in twins):
                yield _infer(earlier[-1], twins)


def _infer(neighbour: Build, twins: Sequence[Build]) -> Build:
    cuda = version(neighbour.cuda or "0")
    twin = next((b for b in twins if version(b.cuda or "0") > cuda), twins[-1])
    archs = {arch for code in twin.code for arch in code.archs}
    return replace(
        neighbour,
        version=twin.version,
        evidence="documented",
        cite=f"the GPU code that {neighbour} and {twin} share",
        released=twin.released,
        pythons=twin.pythons,
        requires_python=twin.requires_python,
        abi=twin.abi,
        code=tuple(_keep_archs(code, archs) for code in neighbour.code),
        requires=_guess_requirements(neighbour, twin),
    )


def _keep_archs(code: Code, archs: set[str]) -> Code:
    return replace(code, archs=tuple(arch for arch in code.archs if arch in archs))


def _guess_requirements(neighbour: Build, twin: Build) -> tuple[str, ...]:
    """A first guess, which the wheel's metadata corrects before anything is locked."""
    if not packages()[twin.name].extends:
        return neighbour.requires
    return tuple(line.replace(f"+{twin.local}", f"+{neighbour.local}") for line in twin.requires)
