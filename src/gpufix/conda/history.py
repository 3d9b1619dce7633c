"""Writes conda-meta/history, from which conda's next solve learns what the user asked for."""

import re
import shutil
import tempfile
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from gpufix.catalog.packages import name_for_conda, packages
from gpufix.conda.prefixes import installed, pins_of
from gpufix.conda.records import CondaPackage, dependency_names, exact_spec, location, stem
from gpufix.conda.specs import spec_name
from gpufix.system.redaction import scrubbed
from gpufix.system.textfiles import replacing

_REQUEST = re.compile(r"^#\s*(?:update|install|create|neutered) specs:(.*)", re.MULTILINE)


@contextmanager
def one_revision(
    prefix: Path, before: Sequence[CondaPackage], requested: Sequence[str]
) -> Iterator[None]:
    """Record what the block does to `prefix` as one revision, in place of what the tool writes.

    Given exact records, conda and mamba log every one as a pin of the user's, which would freeze
    the environment, and rattler logs nothing, so that conda's next install would undo the change.
    """
    path = prefix / "conda-meta" / "history"
    past = path.read_bytes() if path.exists() else b""
    if path.exists():
        _write(path, past)  # The tools append in place, which would reach a hard-linked snapshot.
    yield
    after = installed(prefix)
    gone = {package.name for package in before} - {package.name for package in after}
    specs = _requests(before, after, past.decode(errors="replace"), requested)
    lines = [_heading()]
    lines += [f"-{_dist(package)}" for package in before if package not in after]
    lines += [f"+{_dist(package)}" for package in after if package not in before]
    lines += [f"# remove specs: {sorted(gone)}"] if gone else []
    lines += [f"# update specs: {scrubbed(specs)}"] if specs else []
    _write(path, past + "\n".join([*lines, ""]).encode())


@contextmanager
def records_of(prefix: Path, *, without: Collection[str], pins: Sequence[str]) -> Iterator[Path]:
    """A temporary copy of conda-meta alone, for a tool to solve against.

    The packages `without` are taken out of it, and `pins` are added to its own.
    """
    with tempfile.TemporaryDirectory(prefix="gpufix-") as folder:
        (meta := Path(folder, "conda-meta")).mkdir()
        for path in (prefix / "conda-meta").iterdir():
            is_record = path.suffix == ".json" and path.stem.rsplit("-", 2)[0] not in without
            if is_record or path.name == "history":
                shutil.copyfile(path, meta / path.name)
        (meta / "pinned").write_text("\n".join([*pins_of(prefix), *pins, ""]), "utf-8")
        with (meta / "history").open("a", encoding="utf-8") as history:
            history.write(f"\n{_heading()}\n# remove specs: {sorted(without)}\n" if without else "")
        yield Path(folder)


def _heading() -> str:
    return f"==> {time.strftime('%Y-%m-%d %H:%M:%S')} <==\n# cmd: gpufix apply"


def _requests(
    before: Sequence[CondaPackage],
    after: Sequence[CondaPackage],
    past: str,
    requested: Sequence[str],
) -> list[str]:
    """`requested`, and a spec for each new package that a later solve might undo or drop."""
    quoted = re.findall(r"""(["'])(.*?)\1""", " ".join(_REQUEST.findall(past)))
    asked_before = {spec_name(spec) for _, spec in quoted}
    needed = {name for package in after for name in dependency_names(package)}
    specs = {}
    for package in set(after) - set(before):
        if name_for_conda(package.name) in packages():
            specs[package.name] = exact_spec(package)  # The build string holds its CUDA.
        elif package.name in asked_before or package.name not in needed - {"python"}:
            specs[package.name] = f"{package.name}={package.version}"
    return sorted((specs | {spec_name(spec): spec for spec in requested}).values())


def _dist(package: CondaPackage) -> str:
    channel, subdir, _ = location(package)
    return f"{channel}/{subdir}::{stem(package)}" if channel else stem(package)


def _write(path: Path, data: bytes) -> None:
    with replacing(path) as file:
        file.write(data)
