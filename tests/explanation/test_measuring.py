"""The tools that measure what `explain` knows of releases."""

import importlib
import io
import tarfile
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from gpufix.catalog.interfaces import Interface


@pytest.fixture
def load_tool(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "tools")
    return importlib.import_module


def pack_wheel(source):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as wheel:
        wheel.writestr("paint/__init__.py", source)
    return data.getvalue()


def pack_sdist(source):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:gz") as sdist:
        member = tarfile.TarInfo("paint-1/paint/__init__.py")
        member.size = len(source)
        sdist.addfile(member, io.BytesIO(source.encode()))
    return data.getvalue()


@pytest.mark.parametrize("pack", [pack_wheel, pack_sdist])
def test_an_interface_that_is_read_from_releases_is_found_again(load_tool, pack):
    tool = load_tool("interfaces")
    base = "class Tool:\n def __init__(self):\n  self.{} = 1\n"
    brush = "class Brush(Tool):\n def dip(self, {}): pass\n"
    sources = [base.format(a) + brush.format(b) for a, b in ("xa", "xb", "yb")]
    releases = ("1", "2", "3")
    text = tool.format_file("paint", releases, tool.measure(map(pack, sources), ""))
    interface = Interface("paint", releases, text)
    assert interface.list_lineage("Brush")[1].changes == {"x": range(2), "y": range(2, 3)}
    assert interface.list_functions("dip")[0].changes == {"a": range(1), "b": range(1, 3)}


def test_a_reworded_retirement_dates_from_its_first_wording(load_tool):
    tool = load_tool("retirements")
    bodies = [
        "warn('Dipping a dry brush is no longer supported')",
        "raise TypeError(f'{brush}: dipping a dry brush is no ' 'longer supported')",
        "raise TypeError('Dipping a dry brush is no longer supported. Wet it.')",
    ]
    sources = [f"def dip(brush):\n {body}\n" for body in bodies]
    text = tool.format_file("paint", ("1", "2", "3"), tool.measure(map(pack_wheel, sources)))
    assert text.splitlines()[1:] == [
        "1\t: dipping a dry brush is no longer supported",
        "1\tDipping a dry brush is no longer supported. Wet it.",
    ]


def test_a_message_that_follows_an_unread_one_gets_no_date(load_tool):
    bodies = [
        "pass",
        "raise TypeError",
        "raise TypeError('A dry brush is no longer supported here')",
    ]
    sources = [f"def dip(brush):\n {body}\n" for body in bodies]
    assert not any(load_tool("retirements").measure(map(pack_wheel, sources)).values())


def test_releases_are_grouped_by_the_pythons_of_their_wheels(load_tool):
    tags = ["1-cp39-cp39", "1-cp310-cp310", "2-cp39-cp39", "2-cp310-cp310", "3-cp311-abi3"]
    names = [f"paint-{tag}-manylinux1_x86_64.whl" for tag in tags] + ["paint-4.tar.gz"]
    files = [SimpleNamespace(filename=name, yanked=False) for name in names]
    lines = load_tool("wheels").list_lines("paint", files)
    assert list(lines) == ["paint\t3.9\t3.10\t1 2\n", "paint\t3.11\t\t3\n"]
