"""What a terminal is told while a real conda tool downloads, or waits for another."""

import io
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from rich.console import Console

from gpufix.cli.progress import Display
from gpufix.conda.tools import find_conda
from gpufix.system.progress import list_meters
from support.conda import TURING

HOLD = """
import fcntl, sys
with open(sys.argv[1], "w") as file:
    fcntl.lockf(file, fcntl.LOCK_EX)
    print(flush=True)
    sys.stdin.read()
"""


def test_the_bar_moves_while_an_archive_comes(conda, site):
    site.forge.add("large", "1.0", files={"share/noise": os.urandom(60_000)})
    (package,) = conda.solve(["large"], ["conda-forge"], TURING)
    site.server.lasting["large-1.0"] = 0.00002
    seen = set()
    with ThreadPoolExecutor() as pool:
        fetching = pool.submit(conda.fetch, [package])
        while not fetching.done():
            seen |= {(meter.measure(), meter.total) for meter in list_meters()}
            time.sleep(0.05)
    fetching.result()
    assert {total for _, total in seen} == {package.size}
    assert any(0 < done < package.size for done, _ in seen)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc/locks")
def test_the_holder_of_a_lock_is_named(micromamba, site, tmp_path):
    site.forge.add("small", "1.0")
    (caches := tmp_path / "home/pkgs").mkdir()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    packages = find_conda(site.indexes).solve(["small"], ["conda-forge"], TURING)
    # The shell ends at once, so that the holder is no descendant of this process.
    command = ["sh", "-c", 'exec 3<&0; "$@" <&3 &', "sh", sys.executable, "-c", HOLD]
    console, shown = Console(file=io.StringIO(), width=100), ""
    display = Display(lambda: "Downloading", console)
    with (
        ThreadPoolExecutor() as pool,
        subprocess.Popen([*command, caches / "pkgs.lock"], **pipes) as holder,
    ):
        holder.stdout.readline()
        fetching = pool.submit(find_conda(site.indexes).fetch, packages)
        deadline = time.monotonic() + 30
        while "lock" not in shown and time.monotonic() < deadline:
            time.sleep(0.2)
            console.print(*display.get_renderables())
            shown = console.file.getvalue()
    fetching.result()
    assert "Waiting for a lock that python" in shown
