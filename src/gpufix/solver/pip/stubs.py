"""Wheels that hold only metadata. They tell uv of a package that is already decided.

Given a real wheel's URL, uv downloads all of it to hash it, and given a version, any index could
supply it. A stub fixes the version and the requirements, and needs neither.
"""

import zipfile
from email.parser import HeaderParser
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace
from packaging.version import Version


class Stub(Struct, frozen=True):
    name: str
    version: str
    requires: tuple[str, ...] = ()
    extras: tuple[str, ...] = ()
    requires_python: str = ""

    @classmethod
    def of(cls, name: str, version: str, metadata: str) -> "Stub":
        """From the headers of a METADATA file."""
        headers = HeaderParser().parsestr(metadata)
        requires, extras, python = (
            tuple(" ".join(value.split()) for value in headers.get_all(field, ()))
            for field in ("Requires-Dist", "Provides-Extra", "Requires-Python")
        )
        return cls(name, version, requires, extras, "".join(python[:1]))

    def only_extras(self) -> "Stub":
        """For a package that conda installs, together with all that it always requires."""
        requires = tuple(line for line in self.requires if "extra" in line.partition(";")[2])
        return replace(self, requires=requires, requires_python="")

    def write(self, folder: Path) -> str:
        """Write the wheel under `folder`, and return its URL."""
        version = str(Version(self.version))
        lines = [
            "Metadata-Version: 2.1",
            f"Name: {self.name}",
            f"Version: {version}",
            *(f"Provides-Extra: {extra}" for extra in self.extras),
            *(f"Requires-Dist: {line}" for line in self.requires),
            *([f"Requires-Python: {self.requires_python}"] if self.requires_python else []),
        ]
        stem = f"{self.name.replace('-', '_')}-{version}"
        # uv caches a local wheel's metadata by its path, so a second stub gets a folder of its own.
        path = folder / "stubs" / f"{stem}-py3-none-any.whl"
        if path.exists():
            path = folder / "extras" / path.name
        path.parent.mkdir(exist_ok=True)
        with zipfile.ZipFile(path, "w") as wheel:
            wheel.writestr(f"{stem}.dist-info/METADATA", "\n".join([*lines, ""]))
            wheel.writestr(f"{stem}.dist-info/RECORD", "")
        return path.as_uri()
