"""Which file an installed package came from: builds on two indexes can share a name and version.

Installers record no origin for a package from an index, so gpufix adds provenance_url.json
(PEP 710) to what it installs. It is listed in RECORD, and goes when the package goes.
"""

import base64
import csv
import hashlib
import io
import os
from contextlib import suppress
from pathlib import Path

import msgspec

from gpufix.environment.distribution import PROVENANCE, Distribution
from gpufix.environment.record import read_rows
from gpufix.lockfiles.model import Download
from gpufix.system.redaction import scrub, strip_credentials
from gpufix.system.trees import replace_file


def record_provenance(dist: Distribution, file: Download) -> None:
    """PEP 710 forbids its file beside a direct_url.json, so there the hash goes into that one."""
    archive = {"hashes": {"sha256": file.sha256}}
    content = msgspec.json.encode({"url": strip_credentials(file.url), "archive_info": archive})
    name = "direct_url.json" if dist.direct_url else PROVENANCE
    write_recorded(dist, dist.path / name, content)


def conceal_origin(dist: Distribution) -> None:
    """Take the tokens and the variables' values out of the direct_url.json that uv wrote."""
    with suppress(FileNotFoundError):
        record = msgspec.json.decode((path := dist.path / "direct_url.json").read_bytes())
        if scrub(record) != record:
            write_recorded(dist, path, msgspec.json.encode(scrub(record)))


def write_recorded(dist: Distribution, path: Path, content: bytes) -> None:
    """Add a file to `dist`, or replace one of its files, and keep its RECORD true."""
    name = Path(os.path.relpath(path, dist.path.parent)).as_posix()
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
    rows = [row for row in read_rows(dist.path) if row.path != name]
    record = io.StringIO()
    writer = csv.writer(record, lineterminator="\n")
    writer.writerows([*rows, [name, f"sha256={digest}", len(content)]])
    replace_file(path, content)
    replace_file(dist.path / "RECORD", os.fsencode(record.getvalue()))
