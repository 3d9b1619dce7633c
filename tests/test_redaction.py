"""What is taken out of text, and what has to stay in it."""

import time

import pytest

from gpufix.system.anonymity import anonymise, mask_log
from gpufix.system.redaction import escape_logins, strip_credentials
from gpufix.system.variables import conceal_variables, expand_variables
from support.cli import gpufix

PASSWORDS = ["ab/cd", "12/cd", "a@b/c", "a@b.cc/d", "a#b", "a?b=c", "a b c", "50%", "/a+b==", "a'b"]
PASSWORDS += ["a/b@c#d?e 5%"]


@pytest.mark.parametrize("host", ["pkgs.example", "127.0.0.1:81", "nexus:8081"])
@pytest.mark.parametrize("password", PASSWORDS)
def test_a_password_goes_whatever_it_holds(password, host):
    line = f"-i https://ann:{password}@{host}/simple failed"
    assert strip_credentials(line) == f"-i https://{host}/simple failed"
    mended = escape_logins(line)
    assert mended.count("/") == 3 and mended.count("@") == 1 and len(mended.split()) == 3
    assert escape_logins(mended) == mended


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("git+https://ann:p/w@code.example/x.git@v1.0", "git+https://code.example/x.git@v1.0"),
        ("git+https://ann:pw@code.example/x@rel.one", "git+https://code.example/x@rel.one"),
        ("https://ann:p/w@nexus/simple", "https://nexus/simple"),
        ("https://to/ken@pkgs.example/simple", "https://pkgs.example/simple"),
        ("https://a.example/conda/t/tk-1/lab/noarch", "https://a.example/conda/lab/noarch"),
        ("https://a.example/x.whl?auth=abc#sha256=1", "https://a.example/x.whl?auth=****#sha256=1"),
        ("git+https://code.example:8443/x.git@feature.one/two", None),
        ("git+ssh://git@code.example/x.git@v1", None),
        ("https://a.example/packages/source/t/tqdm/tqdm-1.tar.gz", None),
        ("http://nexus:8081/simple is down, so write to ann@lab.example", None),
        ('{"url":"https://a.example:1/x","by":"ann@lab.example/x"}', None),
        ("https://a.example/t/${TOKEN}/lab?token=${TOKEN}", None),
    ],
)
def test_the_rest_of_a_url_stays(text, expected):
    assert strip_credentials(text) == (expected or text)


@pytest.mark.parametrize(
    ("written", "value", "served", "kept"),
    [
        ("http://a.test/${V}/simple", "x", "http://a.test/x/f/x.whl", "http://a.test/${V}/f/x.whl"),
        ("http://b.test/${V}/s", "s3cret", "http://b.test/d/s3cret/a", "http://b.test/d/${V}/a"),
        (
            "http://c.test/a.whl?z=${V}",
            "1",
            "http://c.test/a.whl?z=1",
            "http://c.test/a.whl?z=${V}",
        ),
        ("http://d.test/${V}/s", "k" * 16, f"http://cdn/a?q={'k' * 16}", "http://cdn/a?q=${V}"),
        ("${V}", "http://e.test/k/pypi/simple/", "http://e.test/k/f/a.whl", "${V}/../../f/a.whl"),
        ("http://f.test/${V}/simple", "1", "http://f.test/12/a.whl", "http://f.test/12/a.whl"),
    ],
)
def test_a_variable_gets_its_name_back(monkeypatch, written, value, served, kept):
    monkeypatch.setenv("V", value)
    expand_variables(written)
    assert (
        conceal_variables(f"at `{served}`") == f"at `{kept}`" and expand_variables(kept) == served
    )


@pytest.mark.parametrize(
    "line",
    [
        "WANDB_KEY=MARK",
        "export GITLAB_PAT='MARK two'",
        "{'DB_PASS': 'MARK', 'N': '1'}",
        "AWS_ACCESS_KEY_ID: MARK",
        "train.py --hub-token MARK",
        "api_key = MARK",
        "Authorization: Bearer MARK",
        "wandb login MARK",
        "ANYTHING=MARK0a1b2c3d4e5f6a7b",
        "it was given MARK-of-mine-1",
    ],
)
def test_a_log_loses_its_secrets(monkeypatch, line):
    monkeypatch.setenv("LAB_TOKEN", "MARK-of-mine-1")
    assert "MARK" not in mask_log(line) and "MARK" not in anonymise(line)


def test_a_log_keeps_its_facts():
    log = (
        "tokenizers==0.20 tiktoken==0.7 KeyError: 'x' CUDA_VISIBLE_DEVICES=0 PWD=/srv "
        "CUDA_HOME=/opt/cuda-12.1-abcdef0123456789abcd undefined symbol: _ZN3c104impl8GPUTrace13gpu"
    )
    assert mask_log(log) == anonymise(log) == log


@pytest.mark.parametrize("form", [[], ["--json"], ["--markdown"]])
def test_explain_quotes_no_secret(form):
    line = "WANDB_KEY=MARK https://ann:MA/RK@a.example/x RuntimeError: CUDA error: out of memory"
    said = gpufix("explain", *form, stdin=line).stdout
    assert "WANDB_KEY=****" in said and "MARK" not in said and "MA/RK" not in said


@pytest.mark.parametrize("piece", ["://a:", "a://b:c@", "A=", "KEY ", "://a/", "a.", "--a"])
def test_a_long_line_takes_no_long_time(piece):
    start = time.process_time()
    mask_log("http://" + piece * 20_000)
    assert time.process_time() - start < 3
