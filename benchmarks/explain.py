"""Scores `explain` on labelled reports, or measures its speed.

python benchmarks/explain.py REPORTS.jsonl
python benchmarks/explain.py --speed SCRATCH_FOLDER

A report has `id`, `report` (its text), `cause`, `also_ok` and `decidable`.
"""

import json
import random
import re
import sys
from pathlib import Path

from gpufix.catalog.symptoms import load_explain_tables
from gpufix.explanation import explain

REPORT = """\
GPU: GeForce RTX 2080 Ti
Driver Version: 450.102.04
Python version: 3.6
torch==1.1.0
torchvision==0.3.0
RuntimeError: cuDNN error: CUDNN_STATUS_EXECUTION_FAILED
"""


def score(path):
    reports = [json.loads(line) for line in path.read_text("utf-8").splitlines() if line.strip()]
    tallies = {}

    def count(measure, happened):
        tallies.setdefault(measure, []).append(happened)

    for report in reports:
        findings = explain(report["report"]).findings
        right = [f.cause in (report["cause"], *report.get("also_ok", ())) for f in findings]
        faults = [] if any(right[:1]) else ["first" if any(right) else "absent"]
        if report["decidable"]:
            count("First cause right, of the decidable", any(right[:1]))
        count("Right cause among the three, of all", any(right))
        for finding, is_right in zip(findings, right, strict=True):
            if finding.confidence == "certain":
                count("Wrong, of the `certain` findings", not is_right)
                faults += [] if is_right else ["certain"]
        if load_explain_tables().causes[report["cause"]].cured_by == "program":
            told = bool(findings) and tells_to_reinstall(findings[0])
            count("First told to reinstall, of out-of-memory and user-code", told)
            faults += ["reinstall"] if told else []
        if faults:
            given = ", ".join(finding.cause for finding in findings) or "nothing"
            kind = "" if report["decidable"] else ", undecidable"
            print(
                f"miss ({', '.join(faults)}{kind}) {report['id']}: {report['cause']}; gave {given}"
            )
    print("\n| Measure | Count | Share |\n|---|---|---|")
    for measure, events in tallies.items():
        print(f"| {measure} | {sum(events)} of {len(events)} | {sum(events) / len(events):.1%} |")


def tells_to_reinstall(finding):
    advice = finding.fix.lower().replace("reinstalling will not help", "")
    by_cause = load_explain_tables().causes[finding.cause].cured_by != "program"
    return by_cause or bool(re.search("install|gpufix (apply|resolve)", advice, re.IGNORECASE))


def training_line(rng):
    step, loss = rng.randrange(10**6), rng.random()
    prefix = f"[rank{step % 8}]: 12:{step % 60:02}:07"
    return f"{prefix} epoch {step // 9999} step {step} loss {loss:.4f} gpu_mem 21.3G\n"


def unique_line(rng):
    return " ".join(rng.randbytes(5).hex().translate({48: "t", 49: "r"}) for _ in range(8)) + "\n"


def request_line(rng):
    name = "".join(rng.choices("ghijklmnopqrstuvwxyzABCDEF0123456789", k=22))
    return f"2025-03-01 {training_line(rng)[9:-1]} INFO request {name} done on cuda:0\n"


def write_log(path, megabytes, line):
    rng = random.Random(0)
    with path.open("w") as file:
        for _ in range(megabytes):
            size = 0
            while size < 10**6:
                size += file.write(line(rng))
        file.write(REPORT)
    return path


def speed(folder):
    from harness import Command, installed_gpufix, machine, once, report, side_by_side

    gpufix, variables = installed_gpufix(folder), machine(folder)

    def explaining(megabytes, line=None):
        log = write_log(folder / "log.txt", megabytes, line)
        return Command([gpufix, "explain", log], variables, statuses=(1,))

    peer = [gpufix, "resolve", "--offline", "--python", "3.11", "torch"]
    commands = {"resolve --offline torch": Command(peer, variables), "explain": explaining(0)}
    timings = side_by_side(commands)
    for kind, line, sizes in (
        ("training", training_line, (100, 1000)),
        ("unique", unique_line, (20, 200)),
        ("request", request_line, (20, 200)),
    ):
        for size in sizes:
            timings[f"explain, {size} MB of {kind} lines"] = once(explaining(size, line))
    (folder / "log.txt").unlink()
    report(timings, "resolve --offline torch")


if __name__ == "__main__":
    if sys.argv[1] == "--speed":
        speed(Path(sys.argv[2]).absolute())
    else:
        score(Path(sys.argv[1]))
