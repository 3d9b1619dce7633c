"""Which file an installed package came from: builds on two indexes can share a name and version.

Installers record no origin for a package from an index, so gpufix adds provenance_url.json
(PEP 710) to what it installs. It is listed in RECORD, and goes when the package goes.
"""

import base64
import csv
import hashlib
import io
import os
from pathlib import Path

import msgspec

from gpufix.environment.installed import Distribution, read_url_record, record_rows
from gpufix.lockfiles.model import Download
from gpufix.system.redaction import without_credentials
from gpufix.system.trees import replace_file

_NAME = "provenance_url.json"


def record_provenance(dist: Distribution, file: Download) -> None:
    """PEP 710 forbids its file beside a direct_url.json, so there the hash goes into that one."""
    archive = {"hashes": {"sha256": file.sha256}}
    content = msgspec.json.encode({"url": without_credentials(file.url), "archive_info": archive})
    write_recorded(dist, dist.path / ("direct_url.json" if dist.direct_url else _NAME), content)


def write_recorded(dist: Distribution, path: Path, content: bytes) -> None:
    """Add a file to `dist`, or replace one of its files, and keep its RECORD true."""
    name = Path(os.path.relpath(path, dist.path.parent)).as_posix()
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
    rows = [row for row in record_rows(dist.path) if row[0] != name]
    record = io.StringIO()
    writer = csv.writer(record, lineterminator="\n")
    writer.writerows([*rows, [name, f"sha256={digest}", len(content)]])
    replace_file(path, content)
    replace_file(dist.path / "RECORD", os.fsencode(record.getvalue()))


def origin_of(dist: Distribution) -> tuple[str, str]:
    """The URL and the SHA-256 of the file that `dist` came from; each is empty if unknown."""
    record = read_url_record(dist.path / _NAME) or dist.direct_url
    if record is None:
        return "", ""
    return record.url, record.archive_info.sha256 if record.archive_info else ""
