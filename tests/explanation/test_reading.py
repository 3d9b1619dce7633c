import io
import random
import re
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpufix.catalog.symptoms import list_phrases
from gpufix.explanation import explain
from gpufix.explanation.passages import BLOCK, LONGEST_LINE, read_passages
from gpufix.explanation.phrases import Sieve

ERROR = "RuntimeError: CUDA error: no kernel image is available for execution on the device"
REPORT = f"GPU: RTX 3090\nDriver Version: 470.57\ntorch==1.5.1\n{ERROR}\n"
quick = settings(max_examples=60, deadline=None, derandomize=True)


def gist(source):
    found = explain(source)
    return [(f.cause, f.confidence, f.fix) for f in found.findings], found.facts


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_any_encoding_and_line_end(encoding, end):
    data = f"caf\xe9\n{REPORT}".replace("\n", end).encode(encoding)
    assert gist(io.BytesIO(data)) == gist(REPORT)


@pytest.mark.parametrize(
    "prefix",
    ["[rank3]: ", "2024-05-01T10:00:00.123Z ", "(Worker pid=71) ", "> ", "\x1b[1;31m"],
)
@given(width=st.integers(8, 60))
@settings(quick, max_examples=5)
def test_prefixes_and_wrapping(prefix, width):
    lines = REPORT.splitlines()[:3] + re.findall(f".{{1,{width}}}", ERROR)
    assert gist(prefix + line for line in lines) == gist(REPORT)


def test_progress_bars():
    assert gist(" 7%|#  | 7/100\r 8%|#  | 8/100\r" + REPORT) == gist(REPORT)


@pytest.mark.parametrize("offset", [-40, 0, 40])
def test_an_error_across_two_blocks_of_one_long_line(offset):
    data = ("x" * (BLOCK - 40 + offset) + ERROR + "y" * BLOCK).encode()
    assert explain(io.BytesIO(data)).findings[0].cause == "gpu-arch-unsupported"


def test_a_long_log_takes_little_memory_and_loses_nothing():
    steps = "".join(f"step {n} of 90000, {n * 7} samples\n" for n in range(30_000))
    tracemalloc.start()
    found = gist(steps if part != 20 else REPORT for part in range(30))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found == gist(REPORT)
    assert peak < len(steps) * 15


@given(st.lists(st.binary(min_size=1, max_size=20), min_size=1), st.binary(max_size=9))
@quick
def test_the_sieve_never_loses_a_string(strings, before):
    sieve = Sieve({str(string): string for string in strings})
    for string in strings:
        assert str(string) in sieve.possible_in(before + string)


def test_the_sieve_rules_out_what_is_absent():
    sieve = Sieve({"a": b"outofmemory", "b": b"nokernelimage"})
    assert sieve.possible_in(b"cudaoutofmemory,nokernel") == {"a"}


@pytest.mark.parametrize(
    "report",
    [
        REPORT,
        REPORT.replace("image is", "ima\n[rank0]: ge is"),
        "Error: this tool needs a newer NVIDIA driver\n",
    ],
    ids=["whole", "wrapped", "wording"],
)
def test_a_report_amid_lines_that_never_repeat(report):
    rng = random.Random(0)
    names = ("".join(rng.choices("ghjkmpqwxyz", k=40)) for _ in range(BLOCK // 12))
    noise = "".join(f"request {name} done on cuda:0\n" for name in names)
    assert gist(noise + report + noise) == gist(report)


PIECES = ["torch", "gpu", "cuda", "driver", " version", "==", ": ", " ", "\n", "|", "+", "_", "."]
PIECES += ["1", "11", "2.4", "580", "cu", "rtx ", "sm_", "...", "\x1b[", "\u0663", "\ud800", "\0"]
PIECES += ["torch==2.4.1", "torch 1.8", "+cu111", "cudatoolkit 10.2", "GPU: ", "Python 3.", "3090"]
junk = st.lists(st.sampled_from(PIECES) | st.sampled_from(list_phrases()), max_size=30).map("".join)


@given(junk)
@settings(quick, max_examples=300)
def test_any_text_gets_up_to_three_causes(text):
    causes = [finding.cause for finding in explain(text).findings]
    assert len(set(causes)) == len(causes) <= 3


@given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=3).map("".join))
@settings(quick, max_examples=15)
def test_no_pattern_meets_a_long_line(piece):
    line = piece * (40_000 // len(piece))
    assert all(len(cut) <= LONGEST_LINE for lines in read_passages(line) for cut in lines)
    assert explain([line, ERROR]).recognised
