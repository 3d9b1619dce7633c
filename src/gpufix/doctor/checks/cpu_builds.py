"""Decides how much a CPU-only build matters on a machine that has a GPU."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from gpufix.catalog.builds import Build
from gpufix.catalog.packages import packages
from gpufix.findings import Finding
from gpufix.fit import family
from gpufix.target import Target


def grade_cpu_builds(
    findings: Sequence[Finding], builds: Sequence[Build], target: Target
) -> Iterator[Finding]:
    """`findings`, with a CPU build an error only where it keeps the work off the GPU."""
    by_name = {build.name: build for build in builds}
    for finding in findings:
        build = by_name.get(finding.packages[0]) if finding.packages else None
        if (
            finding.cause != "cpu-only-build"
            or build is None
            or (target.gpus and _is_harmful(build, builds))
        ):
            yield finding
        elif target.gpus or not family(build).extends:
            yield replace(finding, severity="warning")


def check_cpu_stand_ins(
    builds: Sequence[Build], versions: Mapping[str, str], target: Target
) -> Iterator[Finding]:
    """Find packages that run on the CPU as their GPU part is absent, as jax without a plugin.

    If another framework has CUDA, the user is taken to want this one on the CPU.
    """
    if not target.gpus or any(
        b.cuda and family(b).kind in ("framework", "carrier") for b in builds
    ):
        return
    carriers = {b.name: b.version for b in builds if family(b).kind == "carrier"}
    frameworks = [package for package in packages().values() if package.kind == "framework"]
    for name, version in {**carriers, **versions}.items():
        if name in carriers:
            wanted = [package.name for package in frameworks if name in package.modules]
        else:
            wanted = [package.name for package in frameworks if name in package.replaces]
        # Several wheels replace cupy, and plain cupy is compiled against CUDA, so it is no fault.
        if wanted and (name in carriers or len(wanted) == 1):
            # Installed beside it, the GPU package would share its files.
            first = "" if name in carriers else f"uninstall {name}, then "
            yield Finding(
                cause="cpu-only-build",
                severity="error" if name in carriers else "warning",
                summary=f"{f'{name} {version}'.strip()} runs on the CPU only.",
                evidence=(f"its GPU code is in {' or '.join(wanted)}, which is not installed",),
                fix=f"For the GPU, {first}install {' or '.join(wanted)}.",
                packages=(name,),
            )


def _is_harmful(build: Build, builds: Sequence[Build]) -> bool:
    """Whether this CPU build keeps work off the GPU, as a CPU torch under a CUDA torchvision."""
    if host := family(build).extends:
        return not any(other.name == host and other.cuda for other in builds)
    extended = any(
        other.cuda and family(other).extends == build.name and not family(other).measuring.per_cuda
        for other in builds
    )
    beside_cuda = any(other.cuda and family(other).kind == "framework" for other in builds)
    # "+cpu" beside another framework's CUDA build was asked for by name.
    return extended or not (build.local.startswith("cpu") and beside_cuda)
