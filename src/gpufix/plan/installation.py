"""An installation: a plan, with where it goes and where its packages come from."""

from msgspec import Struct

from gpufix.indexes.client import Indexes
from gpufix.plan.destination import Destination
from gpufix.plan.model import Plan
from gpufix.target import Target


class Installation(Struct, frozen=True):
    plan: Plan
    destination: Destination
    target: Target
    indexes: Indexes
    logins: tuple[str, ...] = ()
    """The URLs, with their passwords, of a project's own indexes. Never show them."""
