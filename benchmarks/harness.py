"""What the benchmarks share: the tools under test, a stand-in driver, and side-by-side timing."""

import os
import shutil
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

from uv import find_uv_bin

from gpufix.catalog.cuda import find_driver_ceiling

CHECKOUT = Path(__file__).parents[1]
sys.path.insert(0, str(CHECKOUT / "tests"))

from support.driver import stand_in_driver  # noqa: E402

PEER = "env-doctor==0.3.5"
PAUSE = 1.5


@dataclass
class Command:
    words: list
    env: dict = field(default_factory=dict)
    cwd: Path | None = None
    statuses: tuple = (0,)
    before: object = None
    """Called, untimed, before each run."""


@dataclass
class Timing:
    seconds: float
    megabytes: float
    cpu_seconds: float


@dataclass
class Bench:
    """What every part of run.py is given."""

    folder: Path
    gpufix: Path
    variables: dict
    """Those of the usual stand-in machine."""

    def command(self, *words, status=0, env=None, **options):
        variables = self.variables | (env or {})
        return Command([self.gpufix, *words], variables, statuses=(status,), **options)

    def subfolder(self, name):
        (self.folder / name).mkdir(parents=True, exist_ok=True)
        return self.folder / name


@dataclass
class Row:
    what: str
    ours: Timing
    peer: str
    theirs: Timing
    goal: float
    """The most that our time may be, as a multiple of the peer's."""
    megabytes: float | None = None
    """The most memory that we may take."""


def run(*words, **options):
    return subprocess.run(list(map(str, words)), check=True, text=True, **options)


def environment(folder, *packages, python=sys.executable, bytecode=True):
    """A venv with `packages`, compiled to bytecode as pip leaves them. Returns its bin folder."""
    uv = find_uv_bin()
    if not Path(folder).exists():
        run(uv, "venv", "-q", "--no-python-downloads", "--python", python, folder)
    compiling = ["--compile-bytecode"] if bytecode else []
    run(uv, "pip", "install", "-q", *compiling, "--python", folder, *packages)
    return Path(folder) / "bin"


def pip_for(python):
    return [python, "-m", "pip", "--disable-pip-version-check"]


def installed_gpufix(folder):
    """gpufix as users have it: from a wheel, outside the checkout."""
    wanted = ["--reinstall-package", "gpufix", f"{CHECKOUT}[conda]"]
    return environment(Path(folder) / "gpufix", *wanted) / "gpufix"


def machine(folder, gpu="NVIDIA GeForce RTX 4090", capability="8.9", driver="550.54.14"):
    """The variables of a machine with this GPU, for NVML and for tools that run nvidia-smi."""
    folder = Path(folder) / f"machine-{capability}-{driver}"
    variables = stand_in_driver(folder, [(gpu, capability)], driver)
    ceiling = find_driver_ceiling(driver, "linux-64")
    smi = folder / "nvidia-smi"
    smi.write_text(
        '#!/bin/sh\ncase "$*" in\n'
        f'*query-gpu=index*) echo "0, {gpu}, 24564 MiB, {capability}";;\n'
        f'*query-gpu=driver*) echo "{driver}";;\n'
        f'-L) echo "GPU 0: {gpu} (UUID: GPU-0)";;\n'
        f'*) echo "| NVIDIA-SMI {driver}  Driver Version: {driver}  CUDA Version: {ceiling} |";;\n'
        "esac\n"
    )
    smi.chmod(0o755)
    return {**variables, "PATH": f"{folder}{os.pathsep}{os.environ['PATH']}"}


def env_doctor(folder, variables, inside=None):
    """`env-doctor check`, in a venv of its own or in `inside`.

    It gets a home with fresh copies of its own tables, so that it does not fetch them.
    """
    tools = environment(inside or Path(folder) / "env-doctor", PEER)
    (data,) = tools.parent.glob("lib/*/site-packages/env_doctor/data")
    home = Path(folder) / "home"
    home.mkdir(exist_ok=True)
    shutil.copyfile(data / "compatibility.json", home / ".env_doctor_cache.json")
    shutil.copyfile(data / "inference_engines.json", home / ".env_doctor_engines_cache.json")
    return Command(
        [tools / "env-doctor", "check"], {**variables, "HOME": str(home)}, None, (0, 1, 2)
    )


def side_by_side(commands, rounds=9, warm_up=True, network=False):
    """The median times and the peak memory of each command, run in turns.

    With `network` each run starts after a pause. A resolver that limits bursts would otherwise
    hold one tool up for 5 s over the queries of another.
    """

    def timed(command):
        time.sleep(PAUSE if network else 0)
        return once(command)

    turns = [{name: timed(c) for name, c in commands.items()} for _ in range(rounds + warm_up)]
    return {name: _summary([turn[name] for turn in turns[warm_up:]]) for name in commands}


def _summary(timings):
    return Timing(
        statistics.median(timing.seconds for timing in timings),
        max(timing.megabytes for timing in timings),
        statistics.median(timing.cpu_seconds for timing in timings),
    )


def once(command):
    if command.before:
        command.before()
    meter = [sys.executable, "-I", "-S", Path(__file__).with_name("meter.py")]
    done = subprocess.run(
        list(map(str, [*meter, *command.words])),
        env={**os.environ, **command.env},
        cwd=command.cwd,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        errors="replace",
    )
    status, *figures = done.stdout.split() or [done.returncode]
    if int(status) not in command.statuses or "Traceback" in done.stderr:
        raise SystemExit(f"{command.words} exited with {status}:\n{done.stderr[-3000:]}")
    seconds, cpu_seconds, kibibytes = map(float, figures)
    return Timing(seconds, kibibytes / 1024, cpu_seconds)


def removing(*paths):
    """A `before` that deletes these files and folders."""
    return lambda: run("rm", "-rf", *paths)


def report(timings, peer):
    """Print a Markdown table, with each time as a share of that of `peer`."""
    print(f"| Command | Seconds | MB | Time against `{peer}` |\n|---|---|---|---|")
    for name, timing in timings.items():
        share = timing.seconds / timings[peer].seconds
        print(f"| `{name}` | {timing.seconds:.2f} | {timing.megabytes:.0f} | {share:.2f} |")
    print(flush=True)
