"""Chooses the probes and GPUs for `verify`, runs them, and sums up the results."""

import os
from collections.abc import Iterator, Mapping, Sequence
from itertools import permutations

from msgspec.structs import replace

from gpufix.catalog.packages import is_library
from gpufix.catalog.probes import Probe, load_probes
from gpufix.doctor.coverage import name_briefly
from gpufix.doctor.examination import diagnose
from gpufix.doctor.report import Report
from gpufix.environment.inventory import Inventory
from gpufix.environment.model import Environment
from gpufix.findings import Finding
from gpufix.fit import describe_gpu
from gpufix.machine.model import Machine
from gpufix.system.wording import format_count
from gpufix.target import Gpu
from gpufix.verification.causes import DeviceTrial, collect_findings
from gpufix.verification.gpu_state import GpuState, query_gpu_state
from gpufix.verification.model import (
    DEFAULT_TIME_LIMIT,
    ProbeDevice,
    ProbeRun,
    Status,
    Verification,
    make_unverified,
)
from gpufix.verification.runner import run_probes

CPU = ProbeDevice("CPU", {"CUDA_VISIBLE_DEVICES": "-1"})
Framework = tuple[Probe, ...]
"""A probe, followed by those of its extensions."""


def verify(
    env: Environment, machine: Machine, *, cpu: bool = False, limit: float = DEFAULT_TIME_LIMIT
) -> Verification:
    """Run each framework of `env` on each kind of GPU of `machine`, which must be this one."""
    if not cpu and (machine.broken or not machine.target.gpus):
        why = f" {machine.problem.summary}" if machine.problem else ""
        return make_unverified(machine, f"no GPU can be used.{why}")
    found = Inventory(env, os.environ)
    report = diagnose(env, replace(machine.target, gpus=()) if cpu else machine.target, found=found)
    installed = list_frameworks(found) if env.interpreter else []
    if not installed:
        known = ", ".join(module for module, probe in load_probes().items() if not probe.host)
        nothing = make_unverified(machine, f"the environment has none of {known}.")
        return replace(nothing, unknown=tuple(_describe_unprobed(report)))
    chosen = installed if cpu else select_gpu_frameworks(installed, found, report.errors)
    kinds = [[CPU]] if cpu else group_devices(machine.target.gpus, os.environ)
    trials = [_run_on_free_device(devices, env, chosen, limit) for devices in kinds]
    findings = collect_findings(trials, found, report)
    runs = tuple(run for trial in trials for run in trial.runs)
    left_out = [f"{one[0].module} is a CPU build." for one in installed if one not in chosen]
    status, summary = _conclude(runs, findings, cpu)
    return Verification(
        status=status,
        summary=summary,
        target=report.target,
        findings=findings,
        runs=runs,
        unknown=(*left_out, *_describe_unprobed(report), *dict.fromkeys(_describe_skipped(runs))),
    )


def _run_on_free_device(
    devices: Sequence[ProbeDevice], env: Environment, frameworks: Sequence[Framework], limit: float
) -> DeviceTrial:
    """Runs the frameworks on the first of these identical GPUs that is not occupied."""
    for device in devices:
        runs = tuple(_run_frameworks(env, frameworks, device, limit))
        failed = device.gpu and any(run.failures for run in runs)
        state = query_gpu_state(device.variables) if failed else GpuState()
        if not state.occupied:
            break
    return DeviceTrial(device, runs, state)


def _run_frameworks(
    env: Environment, frameworks: Sequence[Framework], device: ProbeDevice, limit: float
) -> Iterator[ProbeRun]:
    """Runs each alone, then each pair in both orders: the first import picks the libraries."""
    alone = [(one, run_probes(env, one, device, limit)) for one in frameworks]
    yield from (run for _, run in alone)
    answered = [(one, run) for one, run in alone if all(s.result != "hung" for s in run.steps)]
    for (first, one), (second, other) in permutations(answered, 2):
        if not (one.failures and other.failures):
            yield run_probes(env, (*first, *second), device, limit)


def _describe_unprobed(report: Report) -> Iterator[str]:
    """The packages that may use the GPU, and of which nothing is run."""
    known = [build.name for build in report.stack if build.cuda and not is_library(build.name)]
    names = (*known, *report.not_checked)
    probes = load_probes().values()
    if idle := [name for name in names if not any(probe.covers([name]) for probe in probes)]:
        yield f"{name_briefly(idle)}: gpufix has no operations to run."


def _describe_skipped(runs: Sequence[ProbeRun]) -> Iterator[str]:
    for step in (step for run in runs for step in run.steps if step.result == "skipped"):
        yield f"{step.module} {step.operation}: {step.detail}."


def _conclude(
    runs: Sequence[ProbeRun], findings: Sequence[Finding], cpu: bool
) -> tuple[Status, str]:
    if count := sum(finding.severity == "error" for finding in findings):
        where = " on the CPU" if cpu else ""
        return "faulty", f"{format_count(count, 'fault')} found{where}."
    if any(finding.cause == "out-of-memory" for finding in findings):
        summary = "Could not verify: the GPU is occupied. That is no fault of the packages."
        return "incomplete", summary
    steps = [step for run in runs for step in run.steps if step.operation != "import"]
    passed = ", ".join(dict.fromkeys(step.module for step in steps if step.result == "passed"))
    if not passed:
        return "unverified", "Nothing was verified: every operation was skipped."
    if limits := dict.fromkeys(f"{s.module} {s.operation}" for s in steps if s.failed):
        passed += f", except for the known limit of {' and '.join(limits)}"
    if cpu:
        return "cpu-only", f"Ran on the CPU: {passed}. That proves nothing about the GPU."
    devices = " and the ".join(dict.fromkeys(run.device for run in runs))
    return "verified", f"Verified on the {devices}: {passed}."


def list_frameworks(found: Inventory) -> list[Framework]:
    names = {copy.name for copy in found.copies}
    present = [probe for probe in load_probes().values() if probe.is_installed(names)]
    return [
        (host, *(probe for probe in present if probe.host == host.module))
        for host in present
        if not host.host
    ]


def select_gpu_frameworks(
    frameworks: Sequence[Framework], found: Inventory, faults: Sequence[Finding]
) -> list[Framework]:
    """Leaves out a CPU build beside a CUDA framework, unless doctor reports it as a fault."""
    with_cuda = [build.name for build in found.builds if build.cuda]
    if not any(framework[0].covers(with_cuda) for framework in frameworks):
        return list(frameworks)
    doubtful = [package.name for package in found.gpu.unreadable]
    doubtful += [name for fault in faults for name in fault.packages[:1]]
    return [one for one in frameworks if one[0].covers([*with_cuda, *doubtful])]


def group_devices(gpus: Sequence[Gpu], environ: Mapping[str, str]) -> list[list[ProbeDevice]]:
    """`gpus` are as detected: in the order of CUDA_VISIBLE_DEVICES, or else of the PCI bus."""
    if (setting := environ.get("CUDA_VISIBLE_DEVICES")) is None:
        entries, order = list(map(str, range(len(gpus)))), {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
    else:
        entries, order = [entry.strip() for entry in setting.split(",")], {}
    kinds: dict[Gpu, list[ProbeDevice]] = {}
    for gpu, entry in zip(gpus, entries, strict=False):
        variables = {"CUDA_VISIBLE_DEVICES": entry, **order}
        kinds.setdefault(gpu, []).append(ProbeDevice(describe_gpu(gpu), variables, gpu))
    return list(kinds.values())
