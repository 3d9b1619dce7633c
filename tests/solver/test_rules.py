"""Each rule by itself: an attempt with a given stack and result, and what the rule adds first."""

import inspect
from collections.abc import Iterator
from functools import partial

import pytest
from msgspec import Struct
from msgspec.structs import replace

from gpufix.conflicts import (
    BuildsUnavailable,
    CondaChoseBadly,
    CondaConflict,
    LockConflict,
    MetadataDiffers,
    SecondCopy,
)
from gpufix.errors import SourceUnreachable
from gpufix.findings import Change
from gpufix.lockfiles.model import Download, Lock, PipPackage
from gpufix.project.files import read_project
from gpufix.solver import resolve
from gpufix.solver.constraints import Constraints, Correct, Supply
from gpufix.solver.loop import Attempt, Budget, Solver, Step
from gpufix.solver.rules import (
    dependents,
    named,
    pins,
    releases,
    screened,
    sources,
    stack,
    supplies,
    twins,
)
from gpufix.stack.request import StackSettings
from support.locking import TAG, choice, isolate, resolution, site_in, target

TORCH = choice("torch", "2.4.1")
RELAXED = resolution(TORCH).moving([Change("torch", "1.0", "2.4.1", "it does not fit")])
CODECS = [
    choice(
        "codec",
        release,
        cuda=cuda,
        evidence="measured",
        needs=("libcurand.so.10",),
        cite=f"codec-{release}-{TAG}.whl",
    ).build
    for release, cuda in (("1.0", "12.1"), ("2.0", "13.0"))
]
DOWN = SourceUnreachable("pytorch", "cannot reach it")


def lock(*releases):
    """Each is "name version", with " sdist" after it for a release that is compiled."""

    def package(name, version, sdist=""):
        file = Download(f"{name}-{version}" + ("" if sdist else f"-{TAG}.whl"), "", "")
        files = {"sdist": file} if sdist else {"wheels": (file,)}
        return PipPackage(name=name, version=version, by_name=True, **files)

    return Lock(header=None, pip=tuple(package(*release.split()) for release in releases))


class Case(Struct):
    rule: object
    result: object
    adds: list
    """Each constraint as its type and what it is about."""
    lines: str = "torch"
    stack: object = resolution(TORCH)
    settings: StackSettings = StackSettings()
    python: bool = True
    """Whether the user has named one."""


OPENCV = lock("opencv-python 4.3", "opencv-python-headless 4.7")
CASES = [
    Case(sources.correct_metadata, MetadataDiffers([TORCH.build]), ["Correct torch 2.4.1"]),
    Case(
        sources.exclude_unavailable, BuildsUnavailable([TORCH.build], ""), ["Exclude torch 2.4.1"]
    ),
    Case(sources.exclude_unavailable, LockConflict(""), []),
    Case(sources.leave_out_source, DOWN, ["LeaveOut pytorch"]),
    Case(sources.leave_out_source, DOWN, [], settings=StackSettings(sources=("pytorch",))),
    Case(sources.leave_out_source, SourceUnreachable("pypi", ""), []),
    Case(sources.take_from_conda, SecondCopy("torch", "", remedy=""), ["TakeFromConda torch"]),
    Case(releases.ask_conda, CondaChoseBadly(LockConflict(""), {"six": "1"}), ["AskConda six==1"]),
    Case(releases.prefer_wheels, lock("fast 2.0 sdist"), ["PreferWheel fast"], "fast"),
    Case(releases.prefer_wheels, lock("fast 2.0 sdist"), [], "fast==2.0"),
    Case(
        releases.hold_back,
        lock("diffusers 0.27.0", "huggingface-hub 0.30.0"),
        ["HoldBack huggingface-hub"],
    ),
    Case(releases.hold_back, lock("diffusers 0.27.0", "huggingface-hub 0.25.0"), []),
    Case(releases.match_variants, OPENCV, ["Avoid opencv-python-headless==4.3"], "opencv-python<5"),
    Case(releases.match_variants, OPENCV, [], "opencv-python"),
    Case(pins.move_unusable, lock(), ["Move old ==2.0"], "old==1.0", RELAXED),
    Case(pins.move_unusable, lock(), [], "old==1.0"),
    Case(pins.move_conflicting, LockConflict(""), ["Move old ==2.0"], "old==1.0"),
    Case(pins.move_conflicting, LockConflict("", packages=["other"]), ["GiveUp"], "old==2.0"),
    Case(pins.loosen_conda, CondaConflict(""), ["LoosenConda ['numpy']"], "conda:numpy=1.19"),
    Case(pins.loosen_conda, LockConflict(""), [], "conda:numpy=1.19"),
    Case(pins.avoid_compiling, lock("old 1.0 sdist"), ["RequireWheel old"], "old", RELAXED),
    Case(dependents.bring_gpu_packages, lock("torchvision 0.19.1"), ["Bring torchvision"]),
    Case(dependents.bring_gpu_packages, lock("torch 2.4.1", "six 1.0"), []),
    Case(
        dependents.pin_carriers,
        lock("torch 2.4.1", "torchtext 0.18.0"),
        ["Bring torchtext", "PinCarrier torchtext", "Limit torchtext <=0.18.0"],
    ),
    Case(dependents.avoid_libraries, lock("nvidia-nccl-cu13 2.32.7"), ["Avoid nvidia-nccl-cu13<0"]),
    Case(named.prefer_named, lock("torch 2.4.1", "fast 1.0"), [], "fast"),
    Case(screened.move_screened, lock("torch 2.4.1", "codec 2.0"), ["PassOver codec<=1.0"]),
    Case(screened.move_screened, lock("torch 2.4.1", "codec 1.0"), []),
    Case(screened.move_screened, lock("codec 2.0"), ["Move codec ==1.0"], "codec==2.0"),
    Case(supplies.tolerate_brought, lock("codec 2.0"), ["Tolerate codec"]),
    Case(supplies.tolerate_brought, lock("codec 2.0"), [], "codec"),
    Case(supplies.add_libraries, lock("codec 1.0"), ["Supply nvidia-curand-cu12"]),
    Case(
        stack.skip_series,
        LockConflict("", packages=["torch"]),
        ["SkipSeries torch !=2.4.*"],
        "torch==1.0",
        RELAXED,
    ),
    Case(stack.skip_series, LockConflict("", packages=["torch"]), [], "torch==2.4.1"),
    Case(stack.change_python, lock("old 1.0 sdist"), ["NeedWheel old==1.0"], python=False),
    Case(stack.change_python, lock("old 1.0 sdist"), []),
    Case(
        stack.hold_stack,
        lock("basicsr 1.4.2", "torchvision 0.19.1"),
        ["HoldStack torchvision <0.17"],
    ),
]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with site_in(tmp_path_factory.mktemp("rules") / "site") as site:
        site.add("fast", "1.0", tag=TAG)
        site.add_sdist("fast", "2.0")
        site.add("old", "1.0", tag="cp36-cp36m-linux_x86_64")
        site.add_sdist("old", "1.0")
        site.add("old", "2.0", tag=TAG)
        for build in CODECS:
            site.add(build.name, build.version, tag=TAG)
        yield site


def test_resolve_runs_every_rule():
    modules = (sources, twins, releases, pins, dependents, named, screened, supplies, stack)
    functions = (f for module in modules for _, f in inspect.getmembers(module, inspect.isfunction))
    rules = {f for f in functions if f.__annotations__.get("return") == Iterator[Step]}
    assert rules == set(stack.RULES)


def show(constraint):
    words = [type(constraint).__name__]
    for field in ("build", "source", "name", "specifier"):
        words += [str(getattr(constraint, field))] if hasattr(constraint, field) else []
    if hasattr(constraint, "entry"):  # The releases of a library change with the knowledge base.
        words += [
            constraint.entry.name if isinstance(constraint, Supply) else constraint.entry.text
        ]
    words += [constraint.breach.hold.name] if hasattr(constraint, "breach") else []
    words += [str(sorted(constraint.names))] if hasattr(constraint, "names") else []
    return " ".join(words)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.rule.__name__)
def test_a_rule_adds_what_the_attempt_calls_for(case, site, tmp_path, monkeypatch):
    isolate(monkeypatch, tmp_path)
    conda, _, line = case.lines.rpartition(":")
    path = tmp_path / ("environment.yml" if conda else "requirements.txt")
    path.write_text(f"dependencies:\n- {line}\n" if conda else line)

    def locker(_):
        if isinstance(case.result, Exception):
            raise case.result
        return case.result

    on = target() if case.python else replace(target(), python=None)
    solver = Solver(site.indexes(), lambda _: case.stack, locker)
    records = tuple(Correct(build, reason="it was measured") for build in CODECS)
    attempt = Attempt(solver, Constraints(read_project([path]), on, case.settings, records))
    first = next((step.constraints for step in case.rule(attempt) if step.constraints), [])
    assert list(map(show, first)) == case.adds


def test_a_spent_budget_is_an_answer_that_claims_no_proof(site, tmp_path, monkeypatch):
    isolate(monkeypatch, tmp_path)
    monkeypatch.setattr(resolve, "Solver", partial(Solver, budget=Budget(1)))
    project = read_project([], ["old==1.0", "absent"])
    answer, locked = resolve.solve_project(
        project, target(), StackSettings(), site.indexes(), relax=True
    )
    assert (answer.status, locked, answer.changes) == ("impossible", None, ())
    assert answer.unknown and "trial locks" in answer.findings[0].summary
