import json

import pytest

from gpufix.system.anonymity import anonymise
from support.cli import gpufix
from support.clinic import Clinic

ERROR = "RuntimeError: cuDNN error: CUDNN_STATUS_EXECUTION_FAILED\n"


def test_flags_and_a_project_add_to_the_text(tmp_path):
    (tmp_path / "needs.txt").write_text("torch==1.1.0\n")
    words = ["--for", "needs.txt", "--gpu", "RTX 2080", "--driver", "450", "--json"]
    done = gpufix("explain", *words, cwd=tmp_path, stdin=ERROR)
    first = json.loads(done.stdout)["findings"][0]
    assert (done.returncode, first["cause"]) == (1, "gpu-arch-unsupported")
    assert (
        first["fix"] == "gpufix resolve --for needs.txt --gpu 7.5 --driver 450 --platform linux-64"
    )


def test_nothing_is_taken_from_this_machine_without_env():
    facts = json.loads(gpufix("explain", "--json", stdin=ERROR).stdout)["facts"]
    assert not any(facts.values())


def test_a_line_is_quoted_once_on_the_screen():
    screen = gpufix("explain", stdin=ERROR).stdout
    assert (screen.count("Fix:"), screen.count("CUDNN_STATUS_EXECUTION_FAILED")) == (3, 1)


def test_an_unknown_error_exits_0():
    done = gpufix("explain", stdin="KeyError: 'x'")
    assert done.returncode == 0
    assert "does not recognise" in done.stdout


def test_a_permission_error_is_said_not_to_be_about_the_gpu():
    error = "PermissionError: [Errno 13] Permission denied: '/usr/lib/python3/site-packages/torch'"
    screen = " ".join(gpufix("explain", stdin=error).stdout.split())
    assert "not about the GPU" in screen
    assert "python -m venv" in screen
    assert "does not recognise" not in screen
    result = json.loads(gpufix("explain", "--json", stdin=f"torch==2.4.1\n{error}").stdout)
    assert (result["findings"], len(result["asides"])) == ([], 1)


def test_a_missing_file_is_bad_input(tmp_path):
    done = gpufix("explain", tmp_path / "none.log")
    assert done.returncode == 2
    assert "none.log: cannot read this file" in done.stderr


def test_markdown_keeps_text_as_text_and_names_nobody():
    line = "``` @team <b> /home/alice/a.so: undefined symbol: x ; hostname=gpu-07"
    page = gpufix("explain", "--markdown", stdin=line).stdout
    assert "````text\n" in page
    assert "- in the text: ``` @team <b> ~/a.so: undefined symbol: x ; hostname=HOST\n" in page


def test_doctor_shares_the_markdown_report(tmp_path):
    file = tmp_path / "home" / "alice" / "requirements.txt"
    file.parent.mkdir(parents=True)
    file.write_text("torch==1.6.0\n")
    target = ["--gpu", "8.6", "--driver", "470", "--python", "3.8", "--offline"]
    page = gpufix("doctor", "--for", file, "--markdown", *target).stdout
    assert "### 1. `gpu-arch-unsupported` (error, certain)" in page
    assert "alice" not in page


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (r"C:\Users\Jo Doe\venv\x.dll", r"~\venv\x.dll"),
        ("/mnt/c/Users/Jo Doe/x", "~/x"),
        ("jo@lab-3:/srv$ python", "USER@HOST:/srv$ python"),
        (
            "gpu7:412:412 [0] NCCL WARN 192.168.4.20<29500>",
            "HOST:412:412 [0] NCCL WARN ADDRESS<29500>",
        ),
        ("https://jo:pw@pkgs.acme.internal/simple", "https://HOST/simple"),
        ("HF_TOKEN=abc123 hf_" + "a" * 30, "HF_TOKEN=**** ****"),
        ("nvidia-curand-cu12==10.3.5.147 libcudnn.so.9.1.0 https://pytorch.org/x", None),
    ],
)
def test_anonymous(text, expected):
    assert anonymise(text) == (expected or text)


def test_env_gives_the_installed_builds_and_a_repair(tmp_path, capsys):
    clinic = Clinic(tmp_path, capsys)
    files = {"torch/__init__.py": b"", "torch/version.py": b"cuda = None\n"}
    clinic.install("torch", "2.1.0+cpu", files)
    words = ["--env", clinic.prefix, "--gpu", "8.6", "--driver", "550", "--json"]
    answer = json.loads(gpufix("explain", *words, stdin="CUDA is not available").stdout)
    assert answer["facts"]["packages"]["torch"]["version"] == "2.1.0+cpu"
    assert answer["findings"][0]["cause"] == "cpu-only-build"
    repair = f"gpufix apply --repair --env {clinic.prefix} --gpu 8.6 --driver 550"
    assert answer["findings"][0]["fix"] == repair
