"""Settings count only if both gpufix's own requests and uv's follow them."""

import shutil
import ssl
import subprocess
import sys
from pathlib import Path

import pytest

from gpufix.errors import InputError, SourceUnreachable
from gpufix.indexes.client import Indexes
from gpufix.indexes.settings import read_index_settings
from gpufix.indexes.uv import run_uv
from gpufix.indexes.uv_settings import find_built_in_index
from support.servers import dead_url, lay_out_pypi, serve
from support.wheels import make_wheel

TORCH = "https://download.pytorch.org/whl/cu121"


@pytest.fixture
def site(tmp_path):
    lay_out_pypi(tmp_path / "site", [make_wheel(tmp_path, "demo", "1.0")])
    return tmp_path / "site"


@pytest.fixture
def private(site):
    with serve(site, auth=("me", "s@cret")) as server:
        server.login = server.url.replace("//", "//me:s%40cret@") + "/simple"
        yield server


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def locked(indexes):
    write("scratch/demo.in", "demo")
    args = ["pip", "compile", "demo.in", "--format", "pylock.toml", "--python", sys.executable]
    return run_uv([*args, "--no-cache"], indexes, cwd=Path("scratch"))


def assert_reaches_demo(indexes):
    (file,) = indexes.list_files("pypi", "", "demo")
    indexes.download(file.url, Path("demo.whl"), file.sha256)
    lock = locked(indexes)
    assert file.sha256 in lock
    assert "cret" not in lock + file.url + indexes.get_url("pypi")


@pytest.mark.parametrize("name", ["PIP_INDEX_URL", "UV_INDEX_URL", "UV_DEFAULT_INDEX"])
def test_an_index_from_a_variable(private, monkeypatch, name):
    monkeypatch.setenv(name, private.login)
    assert_reaches_demo(Indexes())


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("home/pip/pip.conf", "[global]\nindex_url = {}"),
        ("home/.pip/pip.conf", "[install]\nindex-url = {}\n[global]\nindex-url = file:///none"),
        ("home/uv/uv.toml", '[pip]\nindex-url = "{}"'),
        ("uv.toml", '[[index]]\nurl = "{}"\ndefault = true'),
    ],
)
def test_an_index_from_a_file(private, monkeypatch, path, text):
    monkeypatch.delenv("PIP_CONFIG_FILE")
    write(path, text.format(private.login))
    assert_reaches_demo(Indexes())


def test_the_login_of_a_named_index(private, monkeypatch):
    write("uv.toml", f'[[index]]\nname = "our-lab"\nurl = "{private.url}/simple"\ndefault = true')
    monkeypatch.setenv("UV_INDEX_OUR_LAB_USERNAME", "me")
    monkeypatch.setenv("UV_INDEX_OUR_LAB_PASSWORD", "s@cret")
    assert_reaches_demo(Indexes())


def test_netrc(private):
    write("home/.netrc", "machine 127.0.0.1 login me password s@cret")
    assert_reaches_demo(Indexes({"pypi": f"{private.url}/simple"}))


def test_a_projects_index_with_a_variable(private, monkeypatch):
    monkeypatch.setenv("TOKEN", "s%40cret")
    assert_reaches_demo(Indexes(index_url=private.login.replace("s%40cret", "${TOKEN}")))


def test_which_default_wins(monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", TORCH)
    assert Indexes(index_url=TORCH).get_url("pypi") == find_built_in_index()
    monkeypatch.setenv("PIP_INDEX_URL", "http://pip.example")
    monkeypatch.setenv("UV_INDEX_URL", "http://uv.example")
    assert Indexes().get_url("pypi") == "http://uv.example"
    assert Indexes(index_url="http://project.example").get_url("pypi") == "http://project.example"
    both = Indexes({"pypi": "http://mirror.example"}, index_url="http://project.example")
    assert both.get_url("pypi") == "http://mirror.example"


def test_a_password_does_not_follow_a_redirect(private, site):
    with serve(site) as other:
        private.faults = [f"{other.url}/simple/demo/"]
        assert Indexes({"pypi": private.login}).list_files("pypi", "", "demo")
        assert "Authorization" not in other.requests[0].headers


def test_of_two_logins_for_a_host_the_nearer_is_sent(private):
    wrong = private.url.replace("//", "//other:wrong@") + "/whl"
    assert Indexes({"pytorch": wrong, "pypi": private.login}).list_files("pypi", "", "demo")


def test_a_remote_extra_index_reaches_uv(private, monkeypatch, tmp_path):
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", private.login)
    assert 'name = "demo"' in locked(Indexes({"pypi": tmp_path.as_uri()}))


def test_this_machines_own_packages_stay_out_of_a_lock(private, monkeypatch, tmp_path):
    local = tmp_path / "local"
    index = local.as_uri() + lay_out_pypi(local, [make_wheel(local, "demo", "2.0")])
    write("limits.txt", "demo>1")
    for name in ("PIP_EXTRA_INDEX_URL", "UV_EXTRA_INDEX_URL", "UV_INDEX"):
        monkeypatch.setenv(name, index)
    monkeypatch.setenv("UV_FIND_LINKS", str(local))
    for name in ("UV_CONSTRAINT", "UV_OVERRIDE"):
        monkeypatch.setenv(name, str(tmp_path / "limits.txt"))
    assert 'version = "1.0"' in locked(Indexes({"pypi": private.login}))


def test_a_gpu_index_is_never_an_extra_index(monkeypatch):
    monkeypatch.setenv("UV_EXTRA_INDEX_URL", TORCH)
    assert Indexes().make_uv_variables()["UV_EXTRA_INDEX_URL"] == ""


def test_pips_proxy(site, monkeypatch):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    with serve(site) as proxy, dead_url() as hidden:
        monkeypatch.setenv("PIP_PROXY", proxy.url)
        assert_reaches_demo(Indexes({"pypi": f"{hidden}/simple"}))


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
@pytest.mark.parametrize("setting", [("PIP_CERT", "cert.pem"), ("PIP_TRUSTED_HOST", "127.0.0.1")])
def test_a_private_certificate(site, monkeypatch, setting):
    command = (
        "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=index "
        "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE"
    )
    subprocess.run(command.split(), check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("cert.pem", "key.pem")
    with serve(site, tls=tls) as server:
        mirrors = {"pypi": f"{server.url}/simple"}
        with pytest.raises(SourceUnreachable, match="certificate"):
            Indexes(mirrors).list_files("pypi", "", "demo")
        monkeypatch.setenv(*setting)
        assert_reaches_demo(Indexes(mirrors))


@pytest.mark.parametrize("path", ["home/pip/pip.conf", "uv.toml"])
def test_a_broken_settings_file_is_named_and_not_quoted(monkeypatch, path):
    monkeypatch.delenv("PIP_CONFIG_FILE")
    write(path, "index-url = http://me:secret@a.example")
    with pytest.raises(InputError, match=path) as caught:
        Indexes().get_url("pypi")
    assert "secret" not in str(caught.value)


def test_pips_files_rank_as_pip_ranks_them(monkeypatch):
    monkeypatch.delenv("PIP_CONFIG_FILE")
    monkeypatch.setenv("XDG_CONFIG_DIRS", str(Path("system").absolute()))
    monkeypatch.setenv("VIRTUAL_ENV", "venv")
    write("system/pip/pip.conf", "[global]\nindex-url = https://system.test")
    write("home/pip/pip.conf", "[global]\nindex_url = https://user.test\n--timeout = 7")
    write("home/.config/pip/pip.conf", "[global]\ntrusted-host = hidden.by.xdg.test")
    write("venv/pip.conf", "[global]\nindex-url = https://venv.test")
    found = read_index_settings()
    assert (found.default_index, found.timeout, found.trusted_hosts) == ("https://venv.test", 7, ())


def test_uv_reads_one_file_of_the_system(monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_DIRS", f"{Path.cwd()}/a:{Path.cwd()}/b")
    flat = '[[index]]\nurl = "https://flat.test"\nformat = "flat"'
    for name in "ab":
        write(f"{name}/uv/uv.toml", f'extra-index-url = ["https://{name}.test"]\n{flat}')
    assert read_index_settings().extra_indexes == ("https://a.test",)
    monkeypatch.setenv("UV_NO_SYSTEM_CONFIG", "1")
    assert read_index_settings().extra_indexes == ()


def test_the_users_limit_on_downloads_outranks_the_default(monkeypatch):
    def limit():
        return read_index_settings().make_uv_variables()["UV_CONCURRENT_DOWNLOADS"]

    assert limit() == "16"
    write("uv.toml", "concurrent-downloads = 4")
    assert limit() == "4"
    monkeypatch.setenv("UV_CONCURRENT_DOWNLOADS", "64")
    assert limit() == "64"
