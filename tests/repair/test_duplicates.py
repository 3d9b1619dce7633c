"""Two .dist-info folders of one package are reported, and the fix leaves one."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from gpufix.catalog.builds import Code
from gpufix.cli.main import main
from support.applying import AMPERE, teach
from support.forge import SITE

FLAGS = (*AMPERE, "--source", "pypi")


def findings(shop):
    shop.capture.readouterr()
    main(["doctor", "--json", *FLAGS])
    return json.loads(shop.capture.readouterr().out)["findings"]


@pytest.mark.parametrize("name", ["plain", "torch"])
def test_the_fix_leaves_one_whole_version(shop, name):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", ".venv"], check=True)
    site = Path(".venv", SITE)
    for version in ("99.0", "99.1"):
        if name == "torch":
            teach(name, version, cuda="12.1", code=(Code(library="kernels", archs=("sm_86",)),))
        shop.wheel(name, version, files={f"{name}/__init__.py": "", f"{name}/in_{version}": ""})
        shop.uv("install", "--target", version, f"{name}=={version}")
        subprocess.run(["cp", "-rT", version, site], check=True)
    os.utime(site / f"{name}-99.0.dist-info", (1e9, 1e9))
    (finding,) = findings(shop)
    assert "as 99.0 and as 99.1" in finding["summary"]
    words = shlex.split(finding["fix"].rpartition(": ")[2])
    if words[0] == "gpufix":
        assert main([*words[1:], "--yes"]) == 0
    else:
        subprocess.run(words, check=True)
    assert [path.name for path in site.glob("*.dist-info")] == [f"{name}-99.1.dist-info"]
    assert [path.name for path in site.glob(f"{name}/in_*")] == ["in_99.1"] and not findings(shop)
