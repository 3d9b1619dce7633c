"""explain says only what the text supports."""

import pytest

from gpufix.explanation import explain

NO_SYMBOL = "ImportError: flash_attn_2_cuda.so: undefined symbol: _ZN2at4_ops5zeros4callEv"
NO_HANDLE = "RuntimeError: cuDNN error: CUDNN_STATUS_NOT_INITIALIZED"
FAILED = "RuntimeError: cuDNN error: CUDNN_STATUS_EXECUTION_FAILED"
BAD_ALLOC = "terminate called after throwing an instance of 'std::bad_alloc'"


def test_no_build_is_named_that_the_text_leaves_open():
    explanation = explain(
        f"flash-attn 2.5.2 broke as I went from torch 2.1.2 to 2.2.0\n{NO_SYMBOL}"
    )
    first = explanation.findings[0]
    assert explanation.facts.packages["torch"].version == "2.2.0"
    assert "+cu" not in " ".join([first.summary, *first.evidence])
    assert "has a build for torch 2.2.0" in first.fix


def test_bad_alloc_is_a_mismatch_only_on_import():
    (first,) = explain(
        f"torch 2.8.0, torchcodec 0.8.0\n>>> import torchcodec\n{BAD_ALLOC}"
    ).findings
    assert first.cause == "package-mismatch"
    assert "0.7.0 has a build for torch 2.8.0" in first.fix
    assert explain(f"epoch 3\n{BAD_ALLOC}").findings[0].cause == "out-of-memory"


def test_the_one_fact_that_would_decide_is_named():
    findings = explain(f"I have two 2070S, with 1400MiB of 7982MiB in use.\n{NO_HANDLE}").findings
    assert findings[0].cause == "known-bad-build"
    assert "`pip show torch` decides" in findings[0].fix
    assert not any("will not help" in finding.fix for finding in findings)


@pytest.mark.parametrize(
    ("text", "is_said"),
    [
        ("RuntimeError: CUDA out of memory. Tried to allocate 2.00 GiB", True),
        (f"It goes away with a smaller batch.\n{NO_HANDLE}", True),
        (NO_HANDLE, False),
        (f"GPU: A100\ntorch==2.4.1+cu121\n{NO_HANDLE}", False),
    ],
)
def test_that_a_reinstall_will_not_help_is_said_only_on_evidence(text, is_said):
    first = explain(text).findings[0]
    assert (first.cause, "will not help" in first.fix) == ("out-of-memory", is_said)


@pytest.mark.parametrize(
    ("gpus", "cause"),
    [
        ("It runs well on Titan X, and not with a Tesla P100", "gpu-arch-unsupported"),
        ("No problem with my GTX 1080 Ti. The RTX 3090 gives this", "gpu-arch-unsupported"),
        ("No problem with my RTX 3090. The RTX 3060 gives this", "out-of-memory"),
    ],
)
def test_a_failure_that_follows_the_generation_points_to_the_build(gpus, cause):
    assert explain(f"{gpus}:\n{FAILED}").findings[0].cause == cause


def test_the_cure_at_the_end_of_a_thread_is_not_what_failed():
    cure = "conda install pytorch==1.1.0 cudatoolkit=10.0 -c pytorch"
    first = explain(f"RTX 2080 Ti, pip's torch==1.1.0\n{FAILED}\nReply:\n{cure}").findings[0]
    assert first.summary.startswith("torch 1.1.0 from pypi")
    assert "cudatoolkit" in explain(f"{FAILED}\nI set it up with\n{cure}").facts.packages


def test_a_time_in_seconds_is_no_gpu():
    assert not explain(f"Epoch done in 2080s\n9/9 - 2060s 412ms/step\n{FAILED}").facts.gpus


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("A100\nRuntimeError: cublas runtime error", "needs CUDA 11.0 or newer"),
        ("RTX 4090\nnvrtc: error: invalid value for --gpu-architecture", "CUDA 11.8 or newer"),
        ("GTX 1080\nRuntimeError: cublas runtime error", "on the CPU"),
        ("RTX 5080\nLLVM ERROR: Cannot select: intrinsic %llvm.nvvm.shfl", "'triton>=3.3'"),
        ("GTX 1080\nLLVM ERROR: Cannot select: intrinsic %llvm.nvvm.shfl", "another GPU"),
        ("CUDA error: no kernel image is available for execution", "gpufix apply --repair"),
        ("ERROR: No matching distribution found for torch==1.4.0", "resolve --for . --relax"),
    ],
)
def test_the_fix_is_as_exact_as_the_text_allows(text, said):
    assert said in explain(text).findings[0].fix


def test_a_long_line_with_two_signs_is_quoted_once():
    line = f"CUDA out of memory. {'Some is in use. ' * 30} CUBLAS_STATUS_ALLOC_FAILED"
    evidence = explain(line).findings[0].evidence
    assert sum(fact.startswith("in the text") for fact in evidence) == 1


def test_a_message_with_one_cure_keeps_it_beside_builds_that_might_clash():
    text = "torch=1.7, torchvision=0.8.1\n"
    text += "AttributeError: 'GELU' object has no attribute 'approximate'"
    assert explain(text).findings[0].fix.startswith("Load its weights")


def test_a_failed_assertion_in_a_kernel_does_not_rule_out_another_release():
    first = explain("RuntimeError: CUDA error: device-side assert triggered").findings[0]
    assert (first.cause, "will not help" in first.fix) == ("user-code", False)
