"""A cure: the plan of a repair, with its reasons and its side effects."""

from msgspec import Struct

from gpufix.findings import Finding
from gpufix.output.pyproject_lines import Manager
from gpufix.plan.model import Plan
from gpufix.stack.model import Resolution


class Lasting(Struct, frozen=True):
    """What to write in the pyproject.toml `file` for `manager` to keep a repair."""

    manager: Manager
    file: str
    lines: tuple[str, ...]


class Cure(Struct, frozen=True, kw_only=True):
    resolution: Resolution
    plan: Plan = Plan()
    faults: tuple[Finding, ...] = ()
    """What the plan is for."""
    breaks: dict[str, str] = {}
    """The compiled extensions that it would break, each with the host that it was built for."""
    lasting: Lasting | None = None
    other_way: str = ""
    """A hint, if the plan moves a version that a source which is not allowed would keep."""
