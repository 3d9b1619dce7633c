from types import SimpleNamespace

import pytest

from gpufix.conda.tools import find_conda
from gpufix.indexes.client import Indexes
from support.channels import base_channel, pytorch_channel
from support.conda import TOOLS, use_tool
from support.servers import serve


@pytest.fixture
def site(tmp_path):
    """The `pytorch` channel and conda-forge, mirrored on loopback."""
    root = tmp_path / "channels"
    pytorch, forge = pytorch_channel(root / "pytorch"), base_channel(root / "conda-forge")
    with serve(root) as server:
        mirrors = {
            "conda:pytorch": f"{server.url}/pytorch",
            "conda-forge": f"{server.url}/conda-forge",
        }
        yield SimpleNamespace(server=server, pytorch=pytorch, forge=forge, indexes=Indexes(mirrors))


@pytest.fixture(params=TOOLS)
def conda(request, site, tmp_path, monkeypatch):
    use_tool(request.param, tmp_path / "home", monkeypatch)
    return find_conda(site.indexes)


@pytest.fixture
def micromamba(tmp_path, monkeypatch):
    use_tool("micromamba", tmp_path / "home", monkeypatch)


@pytest.fixture
def rattler(tmp_path, monkeypatch):
    use_tool("rattler", tmp_path / "home", monkeypatch)
