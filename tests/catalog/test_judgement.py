import pytest

from gpufix.catalog import cuda
from gpufix.fit import LAST_RESORT, judge
from gpufix.target import Gpu, Target
from support.stacks import build, target


def causes(builds, on, **options):
    return [finding.cause for finding in judge(builds, on, **options).errors]


@pytest.mark.parametrize(
    ("arch", "capability", "expected"),
    [
        ("sm_86", "8.9", "native"),
        ("sm_86", "8.0", None),
        ("sm_37", "3.5", None),
        ("sm_120", "12.1", "native"),
        ("sm_100", "12.0", None),
        ("sm_90a", "9.0", "native"),
        ("sm_120a", "12.1", None),
        ("sm_100f", "10.3", "native"),
        ("compute_100f", "12.0", None),
        ("compute_90", "12.0", "ptx"),
        ("compute_90a", "12.0", None),
        ("compute_90", "8.9", None),
        ("sm_80", "8.7", None),
        ("sm_87", "8.7", "native"),
    ],
)
def test_which_code_runs_on_which_gpu(arch, capability, expected):
    assert cuda.find_reach((arch,), capability, "12.6") == expected


def test_server_code_runs_on_orin_from_cuda_13_2():
    assert cuda.find_reach(("sm_80",), "8.7", "13.2") == "native"


@pytest.mark.parametrize(
    ("runtime", "driver", "fits"),
    [
        ("10.2", "440.33", True),
        ("10.2", "418.87", False),
        ("11.8", "450.80.02", True),
        ("11.8", "450.51.06", False),
        ("11.0", "450.51.06", True),
        ("11.8", "450", True),
        ("12.9", "525.60.13", True),
        ("12", "520.61.05", False),
        ("13.2", "580.65.06", True),
        ("13.0", "575.57.08", False),
    ],
)
def test_driver_floors(runtime, driver, fits):
    torch = build("torch", "9", runtime, "sm_75")
    assert causes([torch], target("7.5", driver)) == ([] if fits else ["driver-too-old"])


def test_ptx_forgoes_minor_version_compatibility():
    torch = build("torch", "9", "12.6", "sm_75 compute_75")
    assert causes([torch], target("7.5", "535")) == []
    assert causes([torch], target("8.6", "535")) == ["driver-too-old"]
    assert causes([torch], target("8.6", "560")) == []


def test_code_of_the_same_major_does_not_rescue_libraries_older_than_the_gpu():
    old = build("torch", "9", "9.0", "sm_70 compute_50", carries=["cudnn", "cublas"])
    assert causes([old], target("7.0", "450")) == []
    assert causes([old], target("7.5", "450")) == ["gpu-arch-unsupported"]


def test_ptx_does_not_count_in_cublas():
    cublas = build("nvidia-cublas-cu12", "12.4", "12", "sm_90 compute_90", role="cublas")
    assert causes([cublas], target("12.0", "580")) == ["gpu-arch-unsupported"]


def test_cudnn_9_11_dropped_volta_whatever_its_files_hold():
    def cudnn(version):
        return build("nvidia-cudnn-cu12", version, "12", "sm_70", cudnn=version, carries=["cudnn"])

    assert causes([cudnn("9.10.2.21")], target("V100", "580")) == []
    assert causes([cudnn("9.11.0.98")], target("V100", "580")) == ["gpu-arch-unsupported"]


def test_every_gpu_of_a_fleet_counts_with_its_own_driver():
    gpus = (Gpu("old", "7.0", "535"), Gpu("new", "12.0", "570"))
    fleet = Target(gpus=gpus, driver="535", platform="linux-64")
    assert causes([build("torch", "9", "12.8", "sm_70 sm_120")], fleet) == []
    assert causes([build("torch", "9", "12.8", "sm_120")], fleet) == ["gpu-arch-unsupported"]


def test_a_driver_that_cannot_drive_the_gpu():
    assert causes([], target("RTX 5090", "550")) == ["driver-too-old"]
    assert causes([], target("K80", "535")) == ["driver-broken"]
    assert causes([], target("K80", "470")) == []


def test_what_is_not_known_never_fits():
    on = target("8.6", "550")
    assert judge([build("torch", "9", "12.1", "sm_86")], on).fits
    for builds, where in [
        ([build("torch", "9", "12.1")], on),
        ([build("torch", "9", "19.0", "sm_86")], on),
        ([build("torch", "9", "12.1", "sm_86")], target("8.6", None)),
    ]:
        verdict = judge(builds, where)
        assert (verdict.fits, verdict.errors, len(verdict.unknown)) == (False, (), 1)


def test_cpu_builds_python_and_glibc():
    on = target("8.6", "550", "3.12", glibc="2.17")
    assert causes([build("torch", "9")], on) == ["cpu-only-build"]
    for limit in ({"pythons": ["3.11"]}, {"requires_python": "<3.12"}, {"glibc": "2.28"}):
        assert causes([build("torch", "9", "12.1", "sm_86", **limit)], on) == ["package-mismatch"]


def test_an_extension_is_for_one_torch_one_cuda_and_one_abi():
    on = target("8.6", "550")
    torch = build("torch", "2.5.0", "12.4", "sm_86", abi="pre-cxx11")

    def audio(cuda="12.4", pin="2.5.0", abi=None):
        return build("torchaudio", "2.5.0", cuda, requires=[f"torch=={pin}"], abi=abi)

    assert causes([torch, audio()], on) == []
    for other in (audio(pin="2.4.0"), audio(cuda="12.1"), audio(abi="cxx11")):
        assert causes([torch, other], on) == ["package-mismatch"]


def test_missing_libraries_and_two_majors():
    on = target("8.6", "550")
    torch = build("torch", "9", "12.1", "sm_86", provides=["libcublas.so.12"])
    ort = build("onnxruntime-gpu", "9", "11.8", "sm_86", needs=["libcublas.so.11"])
    assert causes([ort], on) == ["missing-library"]
    assert causes([ort], on, reachable=["libcublas.so.11"]) == []
    assert causes([torch, ort], on) == ["package-mismatch"]
    side_by_side = judge([torch, ort], on, reachable=["libcublas.so.11"])
    assert side_by_side.fits
    assert [finding.rule for finding in side_by_side.findings] == [LAST_RESORT]


def test_two_majors_cannot_share_a_soname_or_a_folder():
    on = target("8.6", "550")
    torch = build("torch", "9", "12.1", "sm_86", provides=["libcudnn.so.8"])
    ort = build("onnxruntime-gpu", "9", "11.8", "sm_86", needs=["libcudnn.so.8"])
    assert causes([torch, ort], on) == ["package-mismatch"]
    both = [build("nvidia-cublas-cu11", "11.11", "11"), build("nvidia-cublas-cu12", "12.1", "12")]
    assert causes(both, on) == ["library-conflict"]


def test_a_cudnn_older_than_the_one_built_against():
    on = target("8.6", "550")
    torch = build("torch", "9", "12.6", "sm_86", cudnn="9.5.1")

    def cudnn(version):
        fields = {"cudnn": version, "carries": ["cudnn"], "provides": ["libcudnn.so.9"]}
        return build("nvidia-cudnn-cu12", version, "12", **fields)

    assert causes([torch, cudnn("9.5.0.50")], on) == []
    assert causes([torch, cudnn("9.1.0.70")], on) == ["package-mismatch"]
