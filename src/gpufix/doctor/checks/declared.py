"""Reports the declared requirements that are not met.

Many working environments have some, and files cannot tell which matter. So all are warnings.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from gpufix.catalog.packages import packages
from gpufix.catalog.rules import load_api_breaks
from gpufix.doctor.coverage import name_briefly
from gpufix.environment.inventory import Inventory
from gpufix.environment.metadata_facts import Unmet
from gpufix.findings import Finding
from gpufix.versions import admits, overlap

_APART = 4
"""This many packages get a finding of their own. The others share one."""


def check_declared(
    unmet: Sequence[Unmet], found: Inventory, told: Collection[Finding], repair: str
) -> Iterator[Finding]:
    """`told` are the findings so far, which are not said again. `repair` is that command."""
    by_user: dict[str, list[Unmet]] = defaultdict(list)
    # A wrong version breaks more often than an absence, which is often meant.
    for need in sorted(unmet, key=lambda need: need.installed is None):
        if not (_is_of_stack(need) or any({need.user, need.name} <= set(f.packages) for f in told)):
            by_user[need.user].append(need)
    users = list(by_user)
    fix = f"None, if it works. If an import fails: {repair}"
    groups = [[user] for user in users[:_APART]] + [users[_APART:]]
    for group in filter(None, groups):
        needs = [need for user in group for need in by_user[user]]
        lines = [f"{found.imported[need.user]} {_describe(need)}" for need in needs]
        wanted = name_briefly(list(dict.fromkeys(need.name + need.specifier for need in needs)))
        whole = f"Requirements of {name_briefly(group)} are not met: {wanted}"
        yield Finding(
            cause="package-mismatch",
            severity="warning",
            confidence="possible",
            summary=f"{whole if needs[1:] else lines[0]}.",
            evidence=(*(lines if needs[1:] else ()), *_list_breaks(needs)),
            fix=fix,
            packages=tuple(dict.fromkeys((*group, *(need.name for need in needs)))),
        )


def _is_of_stack(need: Unmet) -> bool:
    """Whether the builds and their libraries settle it. torch runs on a system CUDA, too."""
    user, wanted = packages().get(need.user), packages().get(need.name)
    return bool(user and wanted and (user.kind != "carrier" or wanted.kind == "library"))


def _describe(need: Unmet) -> str:
    state = f"{need.installed} is installed" if need.installed else "it is not installed"
    return f"requires {need.name}{need.specifier}, and {state}"


def _list_breaks(needs: Sequence[Unmet]) -> Iterator[str]:
    """What the installed releases broke, of that which the requirements kept out."""
    for known in load_api_breaks():
        later = f">={known.version}"
        past = (n for n in needs if n.name in known.packages and n.installed)
        for need in (n for n in past if admits(later, str(n.installed))):
            if not overlap(need.specifier, later):
                yield f"{need.name} {known.version} {known.summary}"
                break
