import pytest
from install.conftest import shop

__all__ = ["shop"]


@pytest.fixture(autouse=True)
def plain_shell(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONUSERBASE", str(tmp_path / "user"))
    for name in ("PYTHONPATH", "PYTHONNOUSERSITE", "LD_LIBRARY_PATH", "UV_PROJECT_ENVIRONMENT"):
        monkeypatch.delenv(name, raising=False)
