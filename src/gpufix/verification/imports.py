"""Adds the imports that a user has named to a verification. They need no GPU."""

from collections.abc import Sequence

from msgspec.structs import replace

from gpufix.environment.inventory import Inventory
from gpufix.findings import sort_errors_first
from gpufix.imports.check import ImportCheck
from gpufix.imports.findings import report_failures
from gpufix.imports.model import Import, ImportFailure
from gpufix.verification.model import ImportResult, Verification


def add_imports(
    verification: Verification, wanted: Sequence[Import], inventory: Inventory, limit: float
) -> Verification:
    if not wanted:
        return replace(
            verification, unknown=(*verification.unknown, "No package has a module to import.")
        )
    failures = ImportCheck(inventory, limit=limit).run(wanted)
    failed = {failure.wanted: failure for failure in failures}
    findings = sort_errors_first((*report_failures(failures, inventory), *verification.findings))
    results = tuple(_make_result(one, failed.get(one)) for one in wanted)
    joined = replace(verification, imports=results, findings=findings)
    summary = _summarise(len(failures), len(wanted))
    if verification.status == "unverified":
        is_faulty = any(finding.severity == "error" for finding in findings)
        status = "faulty" if is_faulty else "imports-only"
        return replace(joined, status=status, summary=f"{summary} No GPU operation was verified.")
    summary = f"{summary} {verification.summary}"
    return replace(joined, status="faulty" if failures else verification.status, summary=summary)


def _summarise(failed: int, count: int) -> str:
    if count == 1:
        return "The import failed." if failed else "The import works."
    return f"{failed} of {count} imports failed." if failed else f"All {count} imports work."


def _make_result(wanted: Import, failure: ImportFailure | None) -> ImportResult:
    if failure is None:
        return ImportResult(name=str(wanted), works=True)
    return ImportResult(
        name=str(wanted),
        works=False,
        kind=failure.kind,
        asker=failure.asker,
        supplier=failure.supplier,
        missing=failure.missing,
        error=failure.headline,
        traceback=failure.traceback,
    )
