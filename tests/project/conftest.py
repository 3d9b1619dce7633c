from pathlib import Path

import pytest

from gpufix.project.files import read_project


@pytest.fixture
def read(tmp_path, monkeypatch):
    """Write `text` as the file `name` in an empty working folder, and read it."""
    monkeypatch.chdir(tmp_path)

    def written_and_read(text, name="requirements.txt"):
        Path(name).write_text(text, encoding="utf-8")
        return read_project([Path(name)])

    return written_and_read
