"""From a traceback to the package that asked, the one that failed to supply, and what."""

from collections.abc import Sequence
from typing import Protocol

from msgspec.structs import replace

from gpufix.catalog.import_errors import FailureKind, match_import_error
from gpufix.catalog.providers import find_listed_module, list_listed_modules
from gpufix.imports.model import Import, ImportFailure
from gpufix.imports.sources import find_imported_module, list_origins
from gpufix.imports.statements import parse_imports
from gpufix.imports.tracebacks import Frame, parse_traceback
from gpufix.versions import normalise_name

_FRAMES_READ = 2
_UNMET_NEED = "UnmetNeedError"
"""What the probe raises."""
_LOADERS = ("cffi",)
"""They open a library for another package."""


class PackageNames(Protocol):
    """`Owners` has them for an environment. For a log alone, only its paths can tell."""

    def of_module(self, dotted: str) -> str: ...

    def of_file(self, file: str) -> str: ...


def blame(wanted: Import, traceback: str, names: PackageNames) -> ImportFailure:
    chain = parse_traceback(traceback)
    if wanted.need and chain[0].headline == _UNMET_NEED:
        refused = describe(wanted, "missing-name", wanted.describe_refusal(), (), names)
        return replace(refused, supplier=names.of_module(str(wanted)), traceback=traceback)
    for raised in chain:
        if not (found := match_import_error(raised.message)):
            continue
        error, parts = found
        failure = describe(wanted, error.kind, raised.headline, raised.frames, names)
        module, file = parts.get("module", ""), parts.get("file", "")
        if symbol := parts.get("symbol"):
            part = parts.get("name") or parts.get("member", "")
            above, is_wanted, _ = str(wanted).partition(f".{symbol}.{part}")
            if is_wanted and not failure.packages:
                module = f"{above}.{symbol}"
            elif not (module := _trace_symbol(symbol, part, raised.frames, names)):
                continue  # It is the package's own, or its origin is unknown.
        elif error.kind == "missing-name" and not (module or error.supplier) and raised.frames:
            module = find_imported_module(raised.frames[-1])
        supplier = error.supplier or names.of_file(file) or names.of_module(module)
        supplier = supplier or _name_package(parts.get("package", ""), names)
        if error.kind in ("system-library", "binary"):
            failure = _add_extension(failure, raised.frames, supplier, names)
        if (owner := names.of_file(parts.get("library", ""))) in failure.packages:
            # Another package may have opened it, as torch.ops.load_library does.
            failure = replace(failure, packages=tuple(dict.fromkeys((owner, *failure.packages))))
        # An error can come from inside the supplier, as from numpy's `__getattr__`.
        askers = [name for name in failure.packages if name != supplier]
        kind = "missing-name" if error.kind == "missing-module" and supplier else error.kind
        missing = ".".join(filter(None, (module, parts.get("name"))))
        if symbol and not parts.get("name"):  # Only the failing code can show that it is cured.
            missing = ""
        is_unclaimed = kind.startswith("missing") and not supplier
        if is_unclaimed and (absent := _find_absent_module(missing, wanted, raised.frames)):
            kind, missing = "missing-module", absent
        return replace(
            failure,
            kind=kind,
            asker=askers[0] if askers else "",
            supplier=supplier,
            missing=missing,
            traceback=traceback,
        )
    failure = describe(wanted, "other", chain[0].headline, chain[0].frames, names)
    return replace(failure, traceback=traceback)


def _add_extension(
    failure: ImportFailure, frames: Sequence[Frame], supplier: str, names: PackageNames
) -> ImportFailure:
    """A compiled module has no frame of its own. The statement that imports it shows its owner."""
    inner = next((frame for frame in reversed(frames) if names.of_file(frame.file)), None)
    imported = parse_imports(inner.code) if inner else [failure.wanted]
    owners = {names.of_module(str(one)) for one in imported} - {"", supplier}
    found = dict.fromkeys((*(owners if len(owners) == 1 else ()), *failure.packages))
    return replace(failure, packages=tuple(name for name in found if name not in _LOADERS))


def _trace_symbol(symbol: str, name: str, frames: Sequence[Frame], names: PackageNames) -> str:
    """The dotted name of a class or function that one package has taken from another."""
    for frame in reversed(frames[-_FRAMES_READ:]):  # The innermost can be a decorator's.
        user = names.of_file(frame.file)
        for origin in list_origins(frame, symbol, name) if user else ():
            if names.of_module(origin) not in ("", user):
                return origin.removesuffix(f".{name}")
    return ""


def _find_absent_module(missing: str, wanted: Import, frames: Sequence[Frame]) -> str:
    """For `import google.protobuf`, Python reports the shared folder: No module named 'google'."""
    tried = (missing, *map(str, parse_imports(frames[-1].code) if frames else ()), str(wanted))
    listed = (find_listed_module(dotted) for dotted in tried)
    return next((one for one in listed if "." in one and f"{one}.".startswith(f"{missing}.")), "")


def _name_package(word: str, names: PackageNames) -> str:
    """A message can name a package by its module, in any letter case. Other words give nothing."""
    name = normalise_name(word)
    modules = (word, name.replace("-", "_"), *list_listed_modules(name)) if word else ()
    return next(filter(None, map(names.of_module, modules)), "")


def describe(
    wanted: Import, kind: FailureKind, headline: str, frames: Sequence[Frame], names: PackageNames
) -> ImportFailure:
    """A failure of which only the place is known."""
    owners = (names.of_file(f.file) or names.of_module(f.compiled_name) for f in reversed(frames))
    packages = tuple(dict.fromkeys(filter(None, owners)))
    asker = packages[0] if packages else ""
    return ImportFailure(
        wanted=wanted, kind=kind, headline=headline, asker=asker, packages=packages
    )
