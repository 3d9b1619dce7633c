"""Kills `apply` and `undo` 100 times, on small real packages, and checks what recovery leaves.

    python benchmarks/kills.py [--kills 100] [--seed 1]

It needs the default index, conda-forge, and a conda tool. Exit status 1 if any kill left an
environment that was neither wholly old nor wholly new.
"""

import argparse
import os
import random
import sys
import tempfile
from collections import Counter
from pathlib import Path

from harness import run

from gpufix.system.trees import remove
from gpufix.transactions.journal import was_interrupted
from support.killing import killed_after, killed_at, recover, state, timeless

CONDA = "channels: [conda-forge, nodefaults]\ndependencies: [python=3.11, {}, {{pip: [{}]}}]\n"
FILES = {
    "pip": (
        "txt",
        "attrs==23.1.0\nmarkupsafe==2.1.3\npygments==2.16.1\n",
        "attrs==24.2.0\nmarkupsafe==3.0.2\npygments==2.18.0\ntqdm==4.66.5\n",
    ),
    "conda": (
        "yml",
        CONDA.format("attrs=23.1.0, markupsafe=2.1.3", "idna==3.4"),
        CONDA.format("attrs=24.2.0, markupsafe=3.0.2, tqdm=4.66.5", "idna==3.10"),
    ),
}


class Trial:
    """A command, measured once unharmed, to be killed at a seeded write or time."""

    def __init__(self, prefix, words, reset):
        self.prefix, self.words = prefix, [*words, "--yes", "--env", prefix]
        self.writes = killed_at(0, *self.words)
        reset()
        self.seconds = killed_after(600, prefix, *self.words)

    def kill(self, chance):
        """Whether the kill came before the command's end."""
        if chance.random() < 0.5:
            return killed_at(chance.randint(1, self.writes), *self.words) is None
        delay, alone = chance.uniform(0, self.seconds), chance.random() < 0.5
        return killed_after(delay, self.prefix, *self.words, alone=alone) is None


def campaign(kind, kills, chance, counts):
    suffix, *texts = FILES[kind]
    prefix, fresh = f"./{kind}", f"./{kind}-new"
    old_file, new_file = (f"{kind}-{name}.{suffix}" for name in ("old", "new"))
    for file, text in zip((old_file, new_file), texts, strict=True):
        Path(file).write_text(text)

    def gpufix(*words, env=prefix):
        run(sys.executable, "-m", "gpufix", *words, "--yes", "--env", env, capture_output=True)

    gpufix("apply", old_file, "--no-undo")
    old = state(prefix)
    applying = Trial(prefix, ["apply", new_file], lambda: gpufix("undo"))
    new = timeless(state(prefix))
    undoing = Trial(prefix, ["undo"], lambda: gpufix("apply", new_file))
    creating = Trial(fresh, ["apply", old_file], lambda: gpufix("undo", env=fresh))
    made = timeless(state(fresh))
    cases = {"apply": (applying, old, new), "undo": (undoing, old, new)}
    cases["create"] = (creating, {}, made)
    while kills:
        name = chance.choice(["apply", "apply", "apply", "undo", "create"])
        trial, before, after = cases[name]
        remove(Path(fresh))
        if name == "undo":
            gpufix("apply", new_file)
        landed = trial.kill(chance)
        tally = counts.setdefault(f"{kind} {name}", Counter())
        tally["interrupted"] += was_interrupted(Path(trial.prefix).absolute())
        tally["recovery kills"] += recover(trial.prefix, chance, undoing.writes // 2)
        found = state(trial.prefix)
        result = "old" if found == before else "new" if timeless(found) == after else "neither"
        if result == "neither":
            tally[result] += 1
            print(kind, name, sorted(map(str, dict(found.items() ^ before.items())))[:20])
            return
        tally.update(["kills", result] if landed else [])
        kills -= landed
        if result == "new" and name != "create":
            gpufix("undo")


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    counts = {}
    with tempfile.TemporaryDirectory(prefix="gpufix-kills-") as folder:
        os.chdir(folder)
        for kind in FILES:
            campaign(kind, args.kills // len(FILES), random.Random(f"{kind}{args.seed}"), counts)
            print(kind, "done", file=sys.stderr)
    columns = ("kills", "interrupted", "recovery kills", "old", "new", "neither")
    print(f"| Killed | {' | '.join(columns)} |\n|{'---|' * (len(columns) + 1)}")
    for name, tally in sorted(counts.items()):
        print(f"| {name} | {' | '.join(str(tally[column]) for column in columns)} |")
    return any(tally["neither"] for tally in counts.values())


if __name__ == "__main__":
    sys.exit(main())
