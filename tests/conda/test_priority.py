"""`channel_priority: strict`, with a `pytorch` channel whose libjpeg-turbo hides conda-forge's."""

import re

import pytest

from gpufix.conda.prefixes import start_prefix
from gpufix.conda.tools import find_conda
from gpufix.conflicts import LockConflict
from gpufix.errors import InputError
from gpufix.indexes.client import Indexes
from gpufix.output import environment_yml
from gpufix.project.files import read_project
from gpufix.solver.conda.lock import lock_conda
from gpufix.solver.lock import lock_project
from gpufix.stack.model import Resolution
from support.channels import Channel, base_channel, pytorch_channel
from support.conda import TURING, project, resolved, use_tool
from support.servers import serve


@pytest.fixture(params=["micromamba", "conda"])
def indexes(request, tmp_path, monkeypatch):
    use_tool(request.param, tmp_path / "home", monkeypatch)
    (tmp_path / "home" / ".condarc").write_text("channel_priority: strict\n")
    pytorch_channel(tmp_path / "pytorch").add("libjpeg-turbo", "2.0.0")
    forge = base_channel(tmp_path / "conda-forge")
    forge.add("libjpeg-turbo", "3.0.0")
    forge.add("pytorch", "2.5.1", "cpu_0")
    forge.add("viewer", "1.0", depends=["libjpeg-turbo >=3"])
    Channel(tmp_path / "lab").add("ninja", "1.0")
    with serve(tmp_path) as server:
        sources = ("conda:pytorch", "conda-forge", "conda:lab")
        yield Indexes({s: f"{server.url}/{s.removeprefix('conda:')}" for s in sources})


def versions(indexes, channels, *specs):
    side = lock_conda(project(conda=["viewer", *specs], channels=channels), resolved(), indexes)
    return {package.name: package.version for package in side.packages}


@pytest.mark.parametrize("channels", [("conda-forge",), ("conda-forge", "pytorch"), ("pytorch",)])
def test_a_channel_that_gpufix_added_or_moved_hides_nothing(indexes, channels):
    found = versions(indexes, channels)
    assert (found["pytorch"], found["libjpeg-turbo"]) == ("1.1.0", "3.0.0")


def test_the_written_file_solves_again(indexes, tmp_path):
    wanted = project(conda=["viewer"], channels=("conda-forge",))
    lock = lock_project(wanted, resolved(), indexes, conda=True)
    (file := tmp_path / "environment.yml").write_text(environment_yml.dumps(lock, wanted))
    again = lock_conda(read_project([file]), Resolution(status="resolved", target=TURING), indexes)
    assert again.packages == lock.conda


def test_the_users_own_order_is_named_with_a_fix_that_works(indexes, monkeypatch):
    with pytest.raises(InputError, match=r"(?s)channel_priority: strict.*libjpeg-turbo") as caught:
        versions(indexes, ("pytorch", "conda-forge"))
    monkeypatch.setenv(*re.search(r"Set (\w+)=(\w+)", caught.value.remedy).groups())
    assert versions(indexes, ("pytorch", "conda-forge"))["libjpeg-turbo"] == "3.0.0"


def test_the_users_channels_stay_strict_among_themselves(indexes):
    assert versions(indexes, ("lab", "conda-forge"))["ninja"] == "1.0"
    with pytest.raises(InputError, match="ninja"):
        versions(indexes, ("lab", "conda-forge"), "ninja>=1.10")


def test_a_real_conflict_is_not_blamed_on_the_priority(indexes):
    with pytest.raises(LockConflict, match="numpy") as caught:
        versions(indexes, ("conda-forge",), "numpy>=9")
    assert "strict" not in caught.value.message


def test_a_repair_is_not_blocked_either(indexes, tmp_path):
    start_prefix(prefix := tmp_path / "env")
    conda = find_conda(indexes)
    solved = conda.solve_within(prefix, ["viewer"], ["pytorch", "conda-forge"], TURING)
    assert {p.name: p.version for p in solved} == {"viewer": "1.0", "libjpeg-turbo": "3.0.0"}
