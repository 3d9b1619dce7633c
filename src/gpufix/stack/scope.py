"""Which of a request's packages the resolver decides, and which it leaves to the installer."""

from collections.abc import Iterable

from msgspec.structs import replace

from gpufix.catalog.packages import packages
from gpufix.fit import can_run_on_python
from gpufix.stack.pool import Pool
from gpufix.stack.preferences import get_precedence
from gpufix.stack.request import PackageRequest, StackRequest
from gpufix.stack.search import StackSearch
from gpufix.stack.spellings import list_gpu_extras
from gpufix.versions import overlap


def select_essential(request: StackRequest, pool: Pool) -> StackRequest:
    """`request` without the packages that never make it impossible.

    flash-attn can be compiled if no wheel fits, and a release of timm that gpufix has no data on
    is left to uv.
    """
    roots = request.roots
    optional = [name for name in roots if packages()[name].sdist]
    optional += [name for name, wish in roots.items() if _is_blank_carrier(wish, pool)]
    hosts = {host for name in optional if (host := packages()[name].extends)} - roots.keys()
    hosted = {host: PackageRequest(name=host) for host in hosts}
    rest = request.without_roots(optional)
    return replace(rest, roots={**rest.roots, **hosted})


def select_judgeable(request: StackRequest, pool: Pool) -> StackRequest:
    """The essential request, with each source package for which its maker has a fitting wheel."""
    chosen = select_essential(request, pool)
    for name in sorted(request.roots, key=get_precedence):
        if not packages()[name].sdist:
            continue
        wish = request.roots[name]
        trial = chosen.with_root(wish, request.pins.get(name, ""))
        if StackSearch(pool, trial).feasible() is not None:
            chosen = trial
        else:
            note = f"No known wheel of {wish} goes with this stack, so it has to be compiled."
            chosen = replace(chosen, unjudged=(*chosen.unjudged, note))
    return chosen


def find_unknown(wishes: Iterable[PackageRequest], pool: Pool) -> list[PackageRequest]:
    """Those that some version could meet, and no known build does, on any source."""
    possible = (wish for wish in wishes if overlap(wish.specifier, wish.specifier))
    return [wish for wish in possible if not pool.known(wish.name, wish.specifier)]


def _is_blank_carrier(wish: PackageRequest, pool: Pool) -> bool:
    if packages()[wish.name].kind != "carrier":
        return False
    known = pool.known(wish.name)
    if any(wish.extras & list_gpu_extras(b) or (wish.local and b.cuda) for b in known):
        return False  # It is asked for its GPU support, which must not be lost.
    builds = pool.offered(wish.name, wish.specifier)
    return not any(can_run_on_python(build, pool.target.python or "") for build in builds)
