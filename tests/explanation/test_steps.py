import pytest

from gpufix.explanation import explain

NO_KERNEL = "CUDA error: no kernel image is available for execution on the device"
ABSENT = "cannot open shared object file"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (f"GPU: RTX 5080\n{NO_KERNEL}", "needs CUDA 12.8 or newer."),
        (f"GPU: Tesla P100\n{NO_KERNEL}", "needs CUDA 8.0 to 12.9"),
        (f"GPU: A100\ntorch==1.9.0\n{NO_KERNEL}", "that fails: gpufix resolve torch==1.9.0"),
        ("Driver Version: 470.57\ndevice kernel image is invalid", "CUDA 11.4 or older"),
        (f"libcufft.so.10: {ABSENT}", "libcufft.so.10 is in pip's nvidia-cufft-cu11 10."),
        (f"libcudart.so.10.1: {ABSENT}", "libcudart.so.10.1 is in conda's cudatoolkit 10.1."),
        (f"libcudnn.so.8: {ABSENT}", "to 8.9."),
        (f"Could not load libcudnn.so.8: libcublas.so.12: {ABSENT}", "libcublas.so.12 is in"),
        ("Could not locate cublas64_12.dll", "on PATH. cublas64_12.dll is in pip's"),
        ("Could not locate zlibwapi.dll", "zlibwapi.dll, on PATH"),
        ("XlaRuntimeError: RESOURCE_EXHAUSTED: Out of memory", "XLA_PYTHON_CLIENT_PREALLOCATE"),
        ("Falling back to the driver; ptxas does not support CC 9.0", "newer ptxas"),
    ],
)
def test_the_fix_names_what_the_facts_allow(text, words):
    assert words in explain(text).findings[0].fix


@pytest.mark.parametrize("gpu", ["GT 730", "Jetson Orin", "RTX 5080\nGPU: GTX 1080"])
def test_no_cuda_is_promised_for_a_jetson_or_for_several_kinds_of_gpu(gpu):
    assert "needs CUDA" not in explain(f"GPU: {gpu}\n{NO_KERNEL}").findings[0].fix


def test_a_summary_of_one_build_among_several_says_so():
    note = "the text leaves the exact build or GPU open; this is one reading of it"
    assert note in explain(f"GPU: RTX 3090\ntorch==1.5.1\n{NO_KERNEL}").findings[0].evidence
    exact = explain(f"GPU: RTX 3090\ntorch==1.5.1+cu101\n{NO_KERNEL}")
    assert note not in exact.findings[0].evidence


def test_a_program_known_only_by_its_cuda_is_named_without_a_version():
    findings = explain(f"GPU: RTX 3090\nCUDA 10.2\n{NO_KERNEL}").findings
    told = " ".join([findings[0].summary, *findings[0].evidence])
    assert "The program is built with CUDA 10.2" in told
