"""Packages that have no family and still depend on a CUDA or a platform."""

from gpufix.catalog.ordinary import Bystander, find_bystander_by_name
from gpufix.catalog.packages import packages
from gpufix.project.model import Entry


def find_bystander(entry: Entry) -> tuple[Bystander, str] | None:
    """What the data says of `entry`, and the CUDA that it asks for: "11", "11.1" or ""."""
    if not entry.name or entry.name in packages():
        return None
    specifier = str(entry.requirement.specifier) if entry.requirement else ""
    return find_bystander_by_name(entry.name, specifier, entry.installer)
