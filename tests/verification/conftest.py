import json

import pytest
from install.conftest import shop

from support.cli import gpufix
from support.clinic import Clinic
from support.driver import stand_in_driver

__all__ = ["shop"]


class Bench(Clinic):
    def verify(self, *words, env=None):
        """The exit status and the JSON answer."""
        done = gpufix("verify", "--json", "--env", self.prefix, *words, env=env)
        assert "Traceback" not in done.stderr, done.stderr
        return done.returncode, json.loads(done.stdout)


@pytest.fixture
def bench(tmp_path, capsys):
    return Bench(tmp_path, capsys)


@pytest.fixture(scope="session")
def driver(tmp_path_factory):
    return stand_in_driver(tmp_path_factory.mktemp("driver"), cuda_sees=[0])
