"""Turns failed steps into findings, from their output, doctor's report and the GPU's state."""

from collections.abc import Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from gpufix.catalog.gpus import RESTORE_JETPACK, is_jetson
from gpufix.catalog.probes import load_probes
from gpufix.catalog.rules import load_rules
from gpufix.doctor.report import Report
from gpufix.environment.inventory import Inventory
from gpufix.explanation import explain
from gpufix.findings import Cause, Finding, sort_errors_first
from gpufix.fit.rules import is_rule_for_target
from gpufix.machine.libcuda import load_cuda
from gpufix.target import Target
from gpufix.verification.gpu_state import GpuState
from gpufix.verification.model import ProbeDevice, ProbeRun, ProbeStep

_OCCUPIED = Finding(
    cause="out-of-memory",
    severity="warning",
    summary="The GPU has no room for even a small operation: its memory is full, or another "
    "process has it in exclusive mode. Nothing could be verified there.",
    fix="See in nvidia-smi what holds the GPU, and verify again when it is free. Reinstalling will "
    "not help.",
)
_NO_LIBCUDA = Finding(
    cause="driver-broken",
    summary="The driver shows a GPU, but its CUDA library cannot be loaded.",
    fix="Install the driver's compute libraries, or start the container with them. Reinstalling "
    "Python packages will not help.",
)
_DOES_NOT_OPEN = Finding(
    cause="driver-broken",
    summary="The driver shows a GPU, but CUDA itself cannot open it.",
    fix="Give CUDA's error to `gpufix explain`. Reinstalling Python packages will not help.",
)


class DeviceTrial(Struct, frozen=True):
    """All the runs on one device."""

    device: ProbeDevice
    runs: tuple[ProbeRun, ...]
    state: GpuState
    """The GPU's state. It is queried only after a failure."""


class ProbeFailure(Struct, frozen=True, kw_only=True):
    step: ProbeStep
    output: str
    device: ProbeDevice
    state: GpuState
    works_alone: bool
    """The step passes where no other framework is imported."""

    @property
    def on_gpu(self) -> bool:
        return self.device.gpu is not None and self.step.operation != "import"


def find_cause(failure: ProbeFailure, found: Inventory, report: Report) -> Finding:
    """The cause with the best evidence. `report` is doctor's report on the environment `found`."""
    probe = load_probes()[failure.step.module]
    in_files = [finding for finding in report.findings if probe.covers(finding.packages)]
    faults = [finding for finding in in_files if finding.severity == "error"]
    explained = _explain_output(failure, found, report)
    for finding in explained:
        if finding.cause == "out-of-memory":
            return replace(_OCCUPIED, evidence=finding.evidence)
        # Where the files show the same cause, doctor knows more of it, and of its cure.
        for same in faults if finding.confidence == "possible" else in_files:
            if same.cause == finding.cause:
                evidence = (*finding.evidence[:1], *same.evidence[:3])
                return replace(same, severity="error", evidence=evidence)
        if finding.confidence == "certain":
            return finding
    if failure.on_gpu and load_cuda() is None:
        jetson = failure.device.gpu and is_jetson(failure.device.gpu)
        return replace(_NO_LIBCUDA, fix=RESTORE_JETPACK) if jetson else _NO_LIBCUDA
    if any(finding.confidence == "likely" for finding in explained):
        failure = replace(failure, state=GpuState())  # The text points elsewhere.
    answers = (*faults, _infer_from_state(failure, found), *explained)
    return next(filter(None, answers), None) or _guess(failure.step)


def find_known_limit(
    step: ProbeStep, run: ProbeRun, device: ProbeDevice, report: Report
) -> Finding | None:
    """Doctor's warning, if its rule predicts this failure, such as FFT on Ada GPUs.

    Such a rule breaks one feature only, so another operation of the module must have passed.
    """
    own = (s for s in run.steps if s.module == step.module and s.operation != "import")
    if step.result == "fell back" or not any(s.result == "passed" for s in own):
        return None
    target, said = _narrow_target(report, device), f"{step.output}\n{step.detail}"
    shown = {r.id for r in load_rules() if r.symptom in said and is_rule_for_target(r, target)}
    warnings = (f for f in report.findings if f.severity == "warning" and f.rule in shown)
    return next((f for f in warnings if load_probes()[step.module].covers(f.packages)), None)


def _narrow_target(report: Report, device: ProbeDevice) -> Target:
    return replace(report.target, gpus=(device.gpu,) if device.gpu else ())


def _explain_output(failure: ProbeFailure, found: Inventory, report: Report) -> list[Finding]:
    target = _narrow_target(report, failure.device)
    explanation = explain(failure.output, target=target, builds=report.stack, env=found.env.option)
    # The program here is gpufix's own and tiny. It is not at fault, and a vague error does not
    # mean that it ran out of memory.
    ruled_out = {"user-code"}
    if "out of memory" not in failure.output.lower():
        ruled_out.add("out-of-memory")
    if _can_have_cuda(failure.step, found):
        ruled_out.add("cpu-only-build")
    return [
        replace(finding, severity="error")
        for finding in (explanation.findings if explanation.recognised else ())
        if finding.cause not in ruled_out or finding.confidence == "certain"
    ]


def _can_have_cuda(step: ProbeStep, found: Inventory) -> bool:
    packages = [*(p for p in found.gpu.packages if p.build and p.build.cuda), *found.gpu.unreadable]
    return load_probes()[step.module].covers([package.name for package in packages])


def _infer_from_state(failure: ProbeFailure, found: Inventory) -> Finding | None:
    step = failure.step
    if step.result == "fell back" and not _can_have_cuda(step, found):
        return Finding(
            cause="cpu-only-build",
            summary=f"The installed {step.module} has no CUDA, and runs on the CPU.",
            fix=f"Install a CUDA build of {step.module}.",
        )
    state = failure.state if failure.on_gpu and step.result != "wrong numbers" else GpuState()
    if state.occupied:
        return replace(_OCCUPIED, confidence="likely", evidence=(state.occupied,))
    if state.error:
        return replace(_DOES_NOT_OPEN, evidence=(f"with no framework loaded: {state.error}",))
    if failure.works_alone:
        return Finding(
            cause="library-conflict",
            confidence="likely",
            summary=f"{step.module} works alone, and not in one process with another framework.",
            fix="Import them in an order that works, or run them in separate processes.",
        )
    return None


def _guess(step: ProbeStep) -> Finding:
    cause: Cause = "known-bad-build"
    fix = f"Read its output with --json, and try another release of {step.module}."
    if step.result == "hung":
        fix = (
            "A first run that compiles PTX can take minutes. Verify again with a longer --timeout."
        )
    elif step.result == "fell back":
        cause, fix = "missing-library", "Its output, shown with --json, may name what it lacks."
    elif step.operation == "import":
        cause = "package-mismatch"
    return Finding(
        cause=cause,
        confidence="possible",
        summary=f"{step.module}'s {step.operation} {step.account}. gpufix does not recognise why.",
        fix=fix,
    )


def collect_findings(
    trials: Sequence[DeviceTrial], found: Inventory, report: Report
) -> tuple[Finding, ...]:
    """A finding for each fault, errors first. `report` is doctor's report on this environment."""
    merged: dict[Finding, Finding] = {}
    for trial in trials:
        for finding in _list_findings(trial, found, report):
            # One fault can show in several runs, with other evidence and more or less clearly.
            fault = replace(finding, evidence=(), confidence="certain")
            first = merged.get(fault, finding)
            evidence = tuple(dict.fromkeys((*first.evidence, *finding.evidence)))
            merged[fault] = replace(first, evidence=evidence)
    return sort_errors_first(merged.values())


def _list_findings(trial: DeviceTrial, found: Inventory, report: Report) -> Iterator[Finding]:
    """The known limits and the first other failure of each module, with what was seen."""
    reported: set[str] = set()
    for run in trial.runs:
        failures = []
        for step in run.failures:
            if limit := find_known_limit(step, run, trial.device, report):
                yield replace(limit, evidence=(next(_describe_failure(run, step)), *limit.evidence))
            else:
                failures.append(step)
        for step in _select_independent(failures):
            if step.module in reported:
                continue
            reported.add(step.module)
            others = [one for one in trial.runs if _has_passed(one, step)]
            failure = ProbeFailure(
                step=step,
                output=_join_output(run, step),
                device=trial.device,
                state=trial.state,
                works_alone=any(len(one.imports) < len(run.imports) for one in others),
            )
            finding = find_cause(failure, found, report)
            works = [f"it works when the imports are {', '.join(one.imports)}" for one in others]
            evidence = (*_describe_failure(run, step), *works, *finding.evidence)
            yield replace(finding, evidence=evidence)


def _select_independent(failures: Sequence[ProbeStep]) -> Iterator[ProbeStep]:
    """The failures up to the first error, which may cause the rest. A CPU fallback causes none."""
    for step in failures:
        yield step
        if step.result != "fell back":
            return


def _has_passed(run: ProbeRun, failed: ProbeStep) -> bool:
    own = [step for step in run.steps if step.module == failed.module]
    reached = failed.operation == "exit" or any(s.operation == failed.operation for s in own)
    return bool(own) and reached and not any(step.failed for step in own)


def _join_output(run: ProbeRun, failed: ProbeStep) -> str:
    """The output of the step and of the import, where frameworks say why they use no GPU."""
    own = (s for s in run.steps if s.module == failed.module and s.operation == "import")
    steps = dict.fromkeys((*own, failed))
    return "\n".join(filter(None, (*(step.output for step in steps), failed.detail)))


def _describe_failure(run: ProbeRun, first: ProbeStep) -> Iterator[str]:
    order = f", importing {', '.join(run.imports)}" if len(run.imports) > 1 else ""
    yield f"{first.module} {first.operation} {first.account} ({run.device}{order}): {first.detail}"
    if later := run.failures[run.failures.index(first) + 1 :]:
        yield "these failed after it: " + ", ".join(f"{s.module} {s.operation}" for s in later)
