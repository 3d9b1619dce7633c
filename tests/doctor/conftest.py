import pytest

from support.clinic import Clinic


@pytest.fixture
def clinic(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("PYTHONUSERBASE", str(tmp_path / "user"))
    for name in ("PYTHONPATH", "PYTHONNOUSERSITE", "LD_LIBRARY_PATH", "CUDA_HOME", "CUDA_PATH"):
        monkeypatch.delenv(name, raising=False)
    return Clinic(tmp_path, capsys)
