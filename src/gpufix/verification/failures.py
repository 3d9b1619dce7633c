"""Turns the steps that failed into findings."""

from collections.abc import Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from gpufix.doctor.report import Report
from gpufix.environment.inventory.model import Inventory
from gpufix.findings import Finding, errors_first
from gpufix.verification.causes import Failure, cause_of, known_limit
from gpufix.verification.context import GpuState
from gpufix.verification.model import Run, Step
from gpufix.verification.selection import Device


class Trial(Struct, frozen=True):
    """All the runs on one device."""

    device: Device
    runs: tuple[Run, ...]
    state: GpuState
    """The GPU's, which is asked for only after a failure."""


def findings_of(trials: Sequence[Trial], found: Inventory, report: Report) -> tuple[Finding, ...]:
    """One for each fault, errors first. `report` is doctor's on this environment."""
    merged: dict[str, Finding] = {}
    for trial in trials:
        for finding, seen in _findings(trial, found, report):
            first = merged.setdefault(finding.summary, replace(finding, evidence=()))
            evidence = tuple(dict.fromkeys((*first.evidence, *seen, *finding.evidence)))
            merged[finding.summary] = replace(first, evidence=evidence)
    return errors_first(merged.values())


def _findings(
    trial: Trial, found: Inventory, report: Report
) -> Iterator[tuple[Finding, list[str]]]:
    """The known limits and the first other failure of each module, with what was seen."""
    reported: set[str] = set()
    for run in trial.runs:
        failures = []
        for step in run.failures:
            if limit := known_limit(step, run, trial.device, report):
                yield limit, [next(_seen(run, step))]
            else:
                failures.append(step)
        for step in _unspoiled(failures):
            if step.module in reported:
                continue
            reported.add(step.module)
            others = [one for one in trial.runs if _passes(one, step)]
            failure = Failure(
                step=step,
                output=_output(run, step),
                device=trial.device,
                state=trial.state,
                works_alone=any(len(one.imports) < len(run.imports) for one in others),
            )
            yield cause_of(failure, found, report), [*_seen(run, step), *map(_works, others)]


def _unspoiled(failures: Sequence[Step]) -> Iterator[Step]:
    """An error can spoil every step after it. A fallback to the CPU does not."""
    for step in failures:
        yield step
        if step.result != "fell back":
            return


def _passes(run: Run, failed: Step) -> bool:
    own = [step for step in run.steps if step.module == failed.module]
    reached = failed.operation == "exit" or any(s.operation == failed.operation for s in own)
    return bool(own) and reached and not any(step.failed for step in own)


def _output(run: Run, failed: Step) -> str:
    """Frameworks often say at import why they will not use the GPU."""
    own = (s for s in run.steps if s.module == failed.module and s.operation == "import")
    steps = dict.fromkeys((*own, failed))
    return "\n".join(filter(None, (*(step.output for step in steps), failed.detail)))


def _seen(run: Run, first: Step) -> Iterator[str]:
    order = f", importing {', '.join(run.imports)}" if len(run.imports) > 1 else ""
    yield f"{first.module} {first.operation} {first.account} ({run.device}{order}): {first.detail}"
    if later := run.failures[run.failures.index(first) + 1 :]:
        yield "these failed after it: " + ", ".join(f"{s.module} {s.operation}" for s in later)


def _works(run: Run) -> str:
    return f"it works when the imports are {', '.join(run.imports)}"
