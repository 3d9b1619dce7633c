"""The model of an installed environment, and its readers."""

import json

import pytest

from gpufix.doctor.report import Report
from gpufix.environment.inventory import Inventory
from gpufix.environment.model import Environment
from gpufix.errors import InputError
from gpufix.findings import Finding
from gpufix.target import Target

SITE = "lib/python3.10/site-packages"


def make_inventory(prefix, files, kind="venv"):
    for name, text in files.items():
        (prefix / name).parent.mkdir(parents=True, exist_ok=True)
        (prefix / name).write_bytes(text.encode())
    known = {"interpreter": None, "python": "3.10", "platform": "linux-64"}
    return Inventory(Environment(prefix=prefix, kind=kind, site_packages=prefix / SITE, **known))


@pytest.mark.parametrize(
    "files",
    [
        {
            "a-1.dist-info/METADATA": "Name: A\r\nVersion: 1.0\r\nRequires-Dist: b\r\n  >=2\r\n"
            "Requires-Dist: c; python_version < '3.9'\r\n\r\nRequires-Dist: in-the-readme\r\n"
        },
        {
            "a.egg-info/PKG-INFO": "Name: A\nVersion: 1.0\n",
            "a.egg-info/requires.txt": "b>=2\n\n[:python_version < '3.9']\nc\n\n[more]\nd\n",
        },
        {"a.egg-info": "Name: A\nVersion: 1.0\nRequires-Dist: b (>=2)\n"},
    ],
)
def test_requirements_are_read_from_every_kind_of_metadata(tmp_path, files):
    inventory = make_inventory(tmp_path, {f"{SITE}/{name}": text for name, text in files.items()})
    assert inventory.versions == {"a": "1.0"}
    assert list(map(str, inventory.requirements.list_active("a"))) == ["b>=2"]


@pytest.mark.parametrize(("size", "owner", "copies"), [(8, "py-a", 1), (99, None, 2)])
def test_a_package_is_condas_until_pip_rewrites_its_record(tmp_path, size, owner, copies):
    name = f"{SITE}/a-1.dist-info/RECORD"
    record = {"name": "py-a", "version": "1", "build": "0", "files": [name]}
    record["paths_data"] = {"paths": [{"_path": name, "size_in_bytes": size}]}
    files = {name: "a.py,,0\n", "conda-meta/py-a-1-0.json": json.dumps(record)}
    inventory = make_inventory(tmp_path, files, "conda")
    assert (inventory.owners, len(inventory.copies)) == ({"a": owner}, copies)


def test_a_field_reads_only_the_files_that_it_needs(tmp_path):
    files = {f"{SITE}/a-1.dist-info/RECORD": "", "conda-meta/b-1-0.json": "{"}
    inventory = make_inventory(tmp_path, files, "conda")
    assert [dist.name for dist in inventory.distributions] == ["a"]
    with pytest.raises(InputError, match="cannot read this record"):
        dict(inventory.conda)


def test_a_manual_fix_is_found_whatever_the_wording():
    known = Finding(cause="missing-library", summary="One.", fix="Do it.", packages=("a",))
    report = Report(target=Target(gpus=(), driver=None, platform="linux-64"), repairable=(known,))
    reworded = Finding(cause="missing-library", summary="Two.", packages=("a", "b"))
    other = Finding(cause="missing-library", summary="One.", packages=("b",))
    assert list(map(report.find_manual_fix, (reworded, other))) == ["Do it.", ""]
