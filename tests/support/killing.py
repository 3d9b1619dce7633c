"""Kills gpufix at a chosen write or time, and tells whether an environment is whole."""

import os
import subprocess
import sys
import time
from pathlib import Path

from gpufix.transactions.journal import was_interrupted
from support.applying import contents

# Counts the calls that change a file or start a program, and dies just before the chosen one.
_DYING = """
import os, sys
from gpufix.cli.main import main
from gpufix.transactions import exclusion
EVENTS = {"os.rename", "os.remove", "os.link", "os.symlink", "os.mkdir", "os.rmdir", "os.chmod",
          "shutil.copyfile", "subprocess.Popen"}
last, count = int(sys.argv[1]), 0
def watch(event, _):
    global count
    if event in EVENTS and exclusion._held:
        count += 1
        if count == last:
            os.kill(os.getpid(), 9)
sys.addaudithook(watch)
status = main(sys.argv[2:])
print(count)
sys.exit(status)
"""


def killed_at(write, *words):
    """Run gpufix until its `write`th write. If it ends first, return how many writes it made."""
    command = [sys.executable, "-c", _DYING, str(write), *map(str, words)]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode in (0, -9), done.stderr
    return None if done.returncode else int(done.stdout.split()[-1])


def killed_after(seconds, prefix, *words, alone=False):
    """Kill gpufix `seconds` after it starts to change `prefix`; unless `alone`, its tools too.

    If it ends first, return how long the change took.
    """
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    command = [sys.executable, "-m", "gpufix", *map(str, words)]
    with subprocess.Popen(command, start_new_session=True, **quiet) as process:
        while process.poll() is None and not any(Path(prefix).glob(".gpufix/*/pending.json")):
            time.sleep(0.001)
        start = time.monotonic()
        try:
            assert process.wait(seconds) == 0
        except subprocess.TimeoutExpired:
            (os.kill if alone else os.killpg)(process.pid, 9)
            return None
    return time.monotonic() - start


def state(prefix):
    """The environment's contents, less gpufix's own folder."""
    return {path: what for path, what in contents(prefix).items() if path.parts[0] != ".gpufix"}


def timeless(found):
    """A `state` without the contents of the files into which an installer writes the time."""
    dated = ("history", "uv_cache.json", "RECORD")
    return {
        path: what[0] if path.name in dated or path.parent.name == "conda-meta" else what
        for path, what in found.items()
        if "__pycache__" not in path.parts
    }


def recover(prefix, chance, writes):
    """Run `undo` until nothing is interrupted, killing half of the runs. Returns those kills."""
    kills = 0
    while was_interrupted(Path(prefix).absolute()):
        write = chance.randint(1, writes) if chance.random() < 0.5 else 0
        kills += killed_at(write, "undo", "--yes", "--env", prefix) is None
    return kills
