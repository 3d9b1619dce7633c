"""Every recipe, on every GPU generation."""

import json
from itertools import permutations, product

import pytest
from msgspec.structs import replace
from packaging.requirements import Requirement

from gpufix.catalog.lookup import Catalog
from gpufix.catalog.requirements import find_specifier
from gpufix.catalog.targets import load_matrix_machines
from gpufix.fit import family, judge, judge_build, judge_machine
from gpufix.project.discovery import describe_recipes, find_recipe
from gpufix.project.files import read_project
from gpufix.stack.decision import decide
from gpufix.stack.request import StackSettings
from gpufix.target import Target
from gpufix.versions import admits
from support.cli import gpufix

CATALOG = Catalog()
# The least and greatest compute capability that a recipe serves, and the packages that limit it.
SERVED = {
    "torch-1.1": (3.7, 7.5, "torch==1.1.0"),
    "jax": (5.2, 12.0, "jax-cuda12-plugin"),
    "diffusion": (5.2, 12.0, "xformers", "torch"),
    "vllm": (7.0, 12.0, "vllm"),
}


def newest_machine(gpu, drivers):
    targets = (Target(gpus=(gpu,), driver=d, platform="linux-64") for d in reversed(drivers))
    return next(target for target in targets if not any(judge_machine(target)))


@pytest.mark.parametrize("name", describe_recipes())
def test_a_recipe_fits_each_generation_or_says_truly_why_not(name):
    project = read_project([find_recipe(name)])
    least, greatest, *limiting = SERVED.get(name, (3.7, 12.0))
    for gpu, drivers in load_matrix_machines():
        answer = decide(project, newest_machine(gpu, drivers), StackSettings(), CATALOG)
        builds = [choice.build for choice in answer.stack]
        if least <= float(gpu.compute_capability) <= greatest:
            assert answer.status == "resolved", (gpu, answer.findings)
            assert judge(builds, answer.target).fits
            assert any(build.cuda and family(build).kind == "framework" for build in builds)
            continue
        assert answer.status == "impossible", gpu
        assert "gpu-arch-unsupported" in {finding.cause for finding in answer.findings}
        anywhere = replace(answer.target, python=None)
        known = [known_builds(spec) for spec in limiting]
        assert all(known)
        fitting = [[b for b in some if judge_build(b, anywhere).fits] for some in known]
        assert not any(go_together(stack, anywhere) for stack in product(*fitting)), gpu


def known_builds(spec):
    wanted = Requirement(spec)
    builds = CATALOG.builds(wanted.name, "linux-64")
    return [b for b in builds if b.cuda and not b.conda and b.version in wanted.specifier]


def go_together(stack, target):
    return all(
        admits(find_specifier(a, b.name, target) or "", b.full_version)
        for a, b in permutations(stack, 2)
    )


def test_the_command_line_lists_them():
    listed = json.loads(gpufix("resolve", "--list-recipes", "--json").stdout)["recipes"]
    assert {"torch", "vllm", "jax", "torch-1.1"} <= set(listed)
    assert all(len(line) <= 80 for line in gpufix("resolve", "--list-recipes").stdout.splitlines())
    refused = gpufix("resolve", "--recipe", "torhc")
    assert refused.returncode == 2
    assert all(name in refused.stderr for name in listed)
