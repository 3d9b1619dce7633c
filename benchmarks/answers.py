"""Asks gpufix and three peers what to install in twelve cases, and judges each answer.

python benchmarks/answers.py SCRATCH

docs/benchmarks.md has the method. Only the default index is contacted.
"""

import json
import os
import re
import subprocess
import sys
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from harness import env_doctor, environment, installed_gpufix, machine, run
from packaging.requirements import Requirement
from packaging.version import Version
from uv import find_uv_bin

from gpufix.catalog.lookup import Catalog
from gpufix.catalog.packages import packages
from gpufix.fit import can_run_on_python, judge
from gpufix.paths import locate_shipped
from gpufix.target import Gpu, Target

CATALOG = Catalog([locate_shipped("knowledge")])
LIGHT_THE_TORCH = "light-the-torch==0.8.1"
BACKENDS = """
import platform, sys
from light_the_torch._cb import detect_compatible_computation_backends as detect
platform.system = lambda: sys.argv[1]
print(*sorted(detect(), reverse=True))
"""
FAULTS = {
    "gpu-arch-unsupported": "no code for the GPU",
    "driver-too-old": "the driver is too old",
    "missing-library": "needs CUDA libraries from elsewhere",
    "package-mismatch": "CUDA or cuDNN majors differ",
}


@dataclass
class Case:
    request: str
    gpus: dict
    driver: str
    python: str
    expected: str
    """What gpufix's stack must meet besides fitting; empty if it must refuse."""
    platform: str = "linux-64"

    @property
    def target(self):
        gpus = tuple(Gpu(*gpu) for gpu in self.gpus.items())
        return Target(
            gpus=gpus, driver=self.driver, platform=self.platform, glibc="2.35", python=self.python
        )

    @property
    def requirements(self):
        return [Requirement(spec) for spec in self.request.split()]


RTX_3090, RTX_5090, V100 = {"RTX 3090": "8.6"}, {"RTX 5090": "12.0"}, {"V100": "7.0"}
R450, R550, R580 = "450.102.04", "550.54.14", "580.65.06"
CASES = (
    Case("torch==1.1.0", {"RTX 2080 Ti": "7.5"}, R450, "3.6", "torch==1.1.0"),
    Case("torch==1.8.0", {"RTX 2070 SUPER": "7.5"}, R450, "3.8", "torch==1.8.0+cu111"),
    Case("torch", {"GTX 1080 Ti": "6.1"}, R580, "3.12", "torch==2.14.1+cu126"),
    Case("torch", {"A100": "8.0"}, "470.82.01", "3.10", "torch==2.7.1+cu118"),
    Case("torch==2.4.1", RTX_5090, R580, "3.11", ""),
    Case("torch", V100 | RTX_5090, "570.86.10", "3.12", "torch>=2.10"),
    Case("torch==2.2.2 onnxruntime-gpu==1.18.0", {"RTX 5880 Ada": "8.9"}, R550, "3.10", "torch"),
    Case("torch==2.3.1 onnxruntime-gpu==1.19.2", RTX_3090, R550, "3.10", "torch==2.3.1+cu118"),
    Case("onnxruntime-gpu==1.19.2", RTX_3090, R550, "3.10", "nvidia-cudnn-cu12==9.*"),
    Case("tensorflow[and-cuda]", V100, R580, "3.12", "nvidia-cudnn-cu12<9.11"),
    Case("torch ctranslate2", {"RTX 4090": "8.9"}, R580, "3.12", "nvidia-cublas-cu12"),
    Case("torch onnxruntime-gpu", {"RTX 5070": "12.0"}, "576.88", "3.12", "torch>=2.7", "win-64"),
)


def ask_gpufix(program, case, variables):
    words = [program, "resolve", "--offline", "--json", *case.request.split()]
    words += ["--python", case.python, "--platform", case.platform, "--driver", case.driver]
    words += [word for gpu in case.gpus for word in ("--gpu", gpu)]
    answer = json.loads(_said(words, variables).stdout)
    if answer["status"] == "impossible":
        return None
    return [
        next(
            build
            for build in CATALOG.builds(entry["name"], case.platform)
            if all(
                getattr(build, key) == entry[key] for key in ("version", "source", "index", "cuda")
            )
        )
        for entry in answer["stack"]
    ]


def ask_uv(case, variables):
    """With no network and no cache, uv's trace names the indexes that it would try, in order."""
    words = [find_uv_bin(), "pip", "compile", "-", "--torch-backend=auto", *_uv_target(case)[:2]]
    words += ["--offline", "--no-cache", "--no-config", "-vv"]
    trace = _said(words, variables, "torch").stderr
    indexes = re.findall(r"Fetching metadata for `torch` from `\S+/whl/(\w+)/torch/", trace)
    if not indexes:
        raise SystemExit(f"uv named no index:\n{trace[-2000:]}")
    return _installed(case, case.requirements, indexes)


def ask_light_the_torch(python, case, variables):
    system = "Windows" if case.platform == "win-64" else "Linux"
    words = [python, "-c", BACKENDS, system]
    backends = run(*words, env=os.environ | variables, capture_output=True).stdout.split()
    return _installed(case, case.requirements, backends)


def ask_env_doctor(check, case, variables):
    """The first package of each command that it prescribes, from the index that it names."""
    wanted, indexes = [], []
    for asked in case.requirements:
        said = _said([check.words[0], "install", asked.name], check.env | variables).stdout
        if not (command := re.search(r"^pip install (.*)", said, re.MULTILINE)):
            return None
        indexes += re.findall(r"/whl/(cu\d+)|torch==\S+\+(cu\d+)", command[1])[:1]
        wanted.append(Requirement(command[1].split()[0]))
    return _installed(case, wanted, ["".join(groups) for groups in indexes])


def _installed(case, requirements, indexes):
    """torch from the first of `indexes` that has it, and the rest as uv resolves it on PyPI."""
    builds, rest = [], [str(wanted) for wanted in requirements if wanted.name != "torch"]
    for wanted in (wanted for wanted in requirements if wanted.name == "torch"):
        offered = [
            build
            for build in CATALOG.builds("torch", case.platform)
            if build.index in indexes
            and build.full_version in wanted.specifier
            and can_run_on_python(build, case.python)
        ]
        if not offered:
            return None
        builds.append(max(offered, key=lambda b: (-indexes.index(b.index), Version(b.version))))
        rest += [line for line in builds[0].requires if Requirement(line).name in packages()]
    return builds + (_from_pypi(case, rest) if rest else [])


def _from_pypi(case, lines):
    words = [find_uv_bin(), "pip", "compile", "-", "-q", "--no-annotate", *_uv_target(case)]
    said = run(*words, input="\n".join(lines), stdout=subprocess.PIPE).stdout
    found = []
    for name, version in re.findall(r"^([\w.-]+)==(\S+)", said, re.MULTILINE):
        known = [b for b in CATALOG.builds(name, case.platform) if b.source == "pypi"]
        exact = [build for build in known if Version(build.version) == Version(version)]
        if known and not exact:
            raise SystemExit(f"{name} {version} cannot be judged: run `gpufix learn` on it")
        found += exact[:1]
    return found


def _uv_target(case):
    platform = "windows" if case.platform == "win-64" else "x86_64-manylinux_2_35"
    return ["--python-platform", platform, "--python-version", case.python]


def _said(words, variables, text=""):
    words, variables = list(map(str, words)), os.environ | variables
    return subprocess.run(words, env=variables, input=text, capture_output=True, text=True)


def verdict(case, builds, expected):
    """Whether the answer is right, and its cell."""
    if builds is None:
        return not case.expected, "no advice" if case.expected else "refuses"
    asked = {wanted.name for wanted in case.requirements}
    named = ", ".join(_name(build) for build in builds if build.name in asked)
    judged = judge(builds, case.target)
    faults = [FAULTS.get(error.cause, error.cause) for error in judged.errors]
    faults += ["cannot be judged"] if judged.unknown else []
    if expected:
        wanted = Requirement(expected)
        if not any(b.name == wanted.name and b.full_version in wanted.specifier for b in builds):
            faults.append(f"not {expected}")
    return not faults, f"{named}: {faults[0]}" if faults else named


def _name(build):
    return f"{build.version} (CUDA {build.cuda})"


def main(folder):
    gpufix, check = installed_gpufix(folder), env_doctor(folder, {})
    python = environment(folder / "ltt", LIGHT_THE_TORCH) / "python"
    tools = {
        "gpufix": lambda *asked: ask_gpufix(gpufix, *asked),
        "uv": ask_uv,
        "light-the-torch": lambda *asked: ask_light_the_torch(python, *asked),
        "env-doctor": lambda *asked: ask_env_doctor(check, *asked),
    }
    print(f"| Request | Machine | {' | '.join(tools)} |\n{'|---' * (len(tools) + 2)}|")
    score, asked = Counter(), Counter()
    for case in CASES:
        variables = machine(folder, *next(iter(case.gpus.items())), case.driver)
        system = ", Windows" if case.platform == "win-64" else ""
        place = f"{' and '.join(case.gpus)}, driver {case.driver}, Python {case.python}{system}"
        cells = [f"`{case.request}`", place]
        for tool, ask in tools.items():
            if tool == "env-doctor" and "==" in case.request:
                cells.append("takes no pin")
                continue
            asked[tool] += 1
            expected = case.expected if tool == "gpufix" else ""
            right, cell = verdict(case, ask(case, variables), expected)
            score[tool] += right
            cells.append(f"{'**yes**' if right else 'no'}: {cell}")
        print(f"| {' | '.join(cells)} |", flush=True)
    print(f"| Right | | {' | '.join(f'{score[tool]} of {asked[tool]}' for tool in tools)} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
