"""The stack nearest to an installed one, on the knowledge that ships."""

from msgspec.structs import replace

from gpufix.stack.repair import find_smallest_repair
from gpufix.stack.request import StackSettings
from support.stacks import SHIPPED, builds, moves, resolve, target

TURING = target("RTX 2070 SUPER", "450", "3.8")
ADA = target("RTX 4090", "550")


def from_pypi(name, version):
    known = SHIPPED.builds(name, "linux-64")
    return next(b for b in known if (b.version, b.source) == (version, "pypi"))


def with_libraries(request):
    return list(builds(resolve(request, ADA, sources=("pypi",))).values())


def repair(installed, on, sources=("pypi", "conda-forge"), conda=False, **options):
    settings = StackSettings(sources=sources, conda=conda, wheels_only=not conda)
    options = {"limits": {}, "others": {}, **options}
    return find_smallest_repair(installed, on, settings, SHIPPED, **options)


def test_a_bad_build_moves_to_the_nearest_release():
    assert moves(repair([from_pypi("torch", "1.8.0")], TURING)) == {"torch": "1.8.1"}


def test_an_extension_for_another_torch_moves_and_torch_stays():
    for version in ("0.8.2", "0.10.0", "0.12.0"):
        installed = [from_pypi("torch", "1.8.1"), from_pypi("torchvision", version)]
        assert moves(repair(installed, TURING)) == {"torchvision": "0.9.1"}


def test_the_same_version_from_another_source_comes_first():
    answer = repair([from_pypi("torch", "1.11.0")], target("3090", "470", "3.8"), conda=True)
    assert moves(answer) == {"torch": "1.11.0 from conda-forge"}


def test_what_other_packages_require_still_holds():
    torch = [from_pypi("torch", "1.8.0")]
    assert moves(repair(torch, TURING, limits={"torch": "<1.8.1"})) == {"torch": "1.7.1"}
    assert repair(torch, TURING, limits={"torch": "==1.8.0"}).status == "impossible"


def test_a_stack_that_fits_stays_though_its_requirements_are_broken():
    newer = from_pypi("nvidia-cudnn-cu12", "9.5.1.17")
    installed = [newer if b.name == newer.name else b for b in with_libraries("torch==2.5.1")]
    answer = repair(installed, ADA, others={"sympy": "==1.12"})
    assert (answer.changes, set(builds(answer).values())) == ((), set(installed))


def test_a_build_on_a_system_cuda_gets_no_library_wheels():
    ort = from_pypi("onnxruntime-gpu", "1.19.2")
    assert list(builds(repair([ort], ADA, reachable=ort.needs))) == ["onnxruntime-gpu"]
    assert "nvidia-cudnn-cu12" in builds(repair([ort], ADA))


def test_a_vendors_torch_is_left_alone():
    nightly = replace(from_pypi("torch", "1.8.1"), version="1.9.0a0", local="nv", source="")
    assert builds(repair([nightly], TURING)) == {"torch": nightly}


def test_two_cuda_majors_become_one():
    installed = [*with_libraries("torch==2.2.2"), from_pypi("onnxruntime-gpu", "1.18.0")]
    stack = builds(repair(installed, ADA)).values()
    assert len({build.cuda.partition(".")[0] for build in stack if build.cuda}) == 1
