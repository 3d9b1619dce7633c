"""Resolves a folder of real projects: offline on four targets, and online beside plain uv.

python benchmarks/projects.py PROJECTS [--locks FOLDER] [--part offline|online|uv] [NAME...]

PROJECTS has a folder for each project and an index.tsv with the columns folder, file, python and
notes. Only the default index and conda-forge are contacted: a project whose own lines need
anything else is left out of the online count, and a proxy that refuses stops build scripts.
"""

import argparse
import csv
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from gpufix.catalog.conda import load_conda_names
from gpufix.catalog.packages import packages
from gpufix.catalog.sources import DEFAULT_SOURCE, locate
from gpufix.environment.interpreters import find_interpreter
from gpufix.errors import GpufixError
from gpufix.indexes.client import Indexes
from gpufix.indexes.uv_settings import find_uv
from gpufix.lockfiles.direct import DirectReference, is_direct, is_local
from gpufix.paths import parse_file_url
from gpufix.project.files import read_project
from gpufix.stack.remainder import list_index_lines

TARGETS = {"GTX 1080 Ti": "580", "RTX 2080 Ti": "450", "RTX 4090": "550", "RTX 5090": "580"}
REPLACEABLE_CHANNELS = {"pytorch", "nvidia", "pyg", "xformers", "nodefaults"}
"""They hold GPU builds that other sources have too."""
TIME_LIMIT = 900


def cases(folder, wanted):
    """The name, file and Python of each file that no other includes."""
    with (folder / "index.tsv").open(encoding="utf-8") as index:
        rows = [r for r in csv.DictReader(index, delimiter="\t") if "included by" not in r["notes"]]
    for row in rows:
        path = folder / row["folder"] / row["file"]
        several = sum(other["folder"] == row["folder"] for other in rows) > 1
        name = f"{row['folder']}-{path.stem}" if several else row["folder"]
        minor = max(int(re.findall(r"\d+", row["python"])[1]), 6)
        if not wanted or row["folder"] in wanted:
            yield name, path, f"3.{minor}"


def out_of_reach(project):
    """What the project's own lines need beyond the default index and conda-forge."""
    yield from (f"the index {url}" for _, url in list_index_lines(project) if not locate(url))
    for entry in project.entries:
        if entry.installer == "pip" and is_direct(entry.text):
            url = DirectReference.parse(entry.text.partition(" ;")[0], project.folder).url
            if not is_local(url):
                yield from [] if locate(url) and entry.name in packages() else [url]
            elif not installable(parse_file_url(url.partition("[")[0])):
                yield f"the local package of `{entry.text}`"
    channels = {*project.channels, *(entry.channel for entry in project.entries)}
    channels = {channel.partition("/label/")[0] for channel in channels if channel}
    needed = channels - REPLACEABLE_CHANNELS - set(load_conda_names().base_channels)
    yield from (f"the channel {channel}" for channel in sorted(needed))


def installable(path):
    return path.is_file() or any((path / name).exists() for name in ("setup.py", "pyproject.toml"))


@contextmanager
def fenced():
    """Variables that send every host but those of the two sources to a port that refuses."""
    indexes = Indexes()
    alias = subprocess.check_output(["micromamba", "config", "list", "channel_alias", "--json"])
    urls = [indexes.get_url(DEFAULT_SOURCE), indexes.list_files(DEFAULT_SOURCE, "", "pip")[-1].url]
    hosts = ",".join(urlsplit(url).hostname for url in [*urls, json.loads(alias)["channel_alias"]])
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        proxy = f"http://127.0.0.1:{closed.getsockname()[1]}"
        fence = {"http_proxy": proxy, "https_proxy": proxy, "no_proxy": hosts}
        yield fence | {name.upper(): value for name, value in fence.items()}


def run(words, folder, variables=()):
    env = {**os.environ, **dict(variables)}
    try:
        return subprocess.run(
            words, cwd=folder, env=env, capture_output=True, text=True, timeout=TIME_LIMIT
        )
    except subprocess.TimeoutExpired:
        return subprocess.CompletedProcess(words, 124, "", f"not done in {TIME_LIMIT} s")


def resolve(path, python, gpu, folder, *options, variables=()):
    """The answer, or None with no JSON answer, and a line on it."""
    words = [sys.executable, "-m", "gpufix", "resolve", "--for", path, "--json", *options]
    words += ["--gpu", gpu, "--driver", TARGETS[gpu], "--python", python]
    done = run(words, folder, variables)
    answer = json.loads(done.stdout or "{}")
    if "status" not in answer:
        return None, f"exit {done.returncode}: {one_line(done.stderr[-700:])}"
    if answer["status"] == "impossible":
        reasons = (" ".join([f["summary"], *f["evidence"]]) for f in answer["findings"])
        return answer, "impossible: " + one_line(" ".join(reasons))[:900]
    stack = ", ".join(f"{build['name']} {build['version']}" for build in answer["stack"][:2])
    pins = (change for change in answer["changes"] if change["name"] not in change["to"])
    moves = [f"{c['name']} {c['from']} -> {c['to'] or 'left out'}" for c in pins]
    moves = moves if answer["status"] == "relaxed" else []
    return answer, f"{answer['status']}: {'; '.join([stack or 'no GPU package', *moves])[:900]}"


def one_line(text):
    return " ".join(text.split())


def offline(found, scratch):
    stacks = reasons = runs = 0
    for name, path, python in found:
        for gpu in TARGETS:
            answer, line = resolve(path, python, gpu, scratch, "--offline")
            runs += 1
            if answer:
                impossible = answer["status"] == "impossible"
                stacks += not impossible
                reasons += impossible and bool(answer["findings"])
            print(f"{name}\t{gpu}\t{line[:200]}", flush=True)
    print(f"offline: {stacks} stacks and {reasons} reasons in {runs} runs")


def with_gpufix(name, path, python, _project, args, fence):
    folder = args.locks / name
    folder.mkdir(parents=True, exist_ok=True)
    options = ["--source", "pypi,conda-forge", "--relax", "--upgrade"]
    answer, line = resolve(path, python, args.gpu, folder, *options, variables=fence)
    (folder / "answer.json").write_text(json.dumps(answer, indent=1))
    return bool(answer and answer["files"]), line


def with_uv(_name, _path, python, project, _args, fence):
    """Its lines as gpufix reads them, less the index lines, which are all for GPU builds."""
    if project.conda:
        return False, "a conda project"
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "in.txt").write_text("".join(f"{e.text}\n" for e in project.entries))
        words = [find_uv(), "pip", "compile", Path(scratch, "in.txt"), "--project", scratch]
        words += ["--no-python-downloads", "--python", find_interpreter(python) or python]
        done = run(words, project.folder, fence)
    return not done.returncode, one_line(done.stderr)[:300] if done.returncode else "locked"


def online(found, args, tool, lock):
    results = []
    with fenced() as fence:
        for name, path, python in found:
            try:
                project = read_project([path])
            except GpufixError as error:
                results.append(False)
                print(f"{name}\t{tool}\tFAILED\tunread: {error}", flush=True)
                continue
            if needs := list(out_of_reach(project)):
                print(f"{name}\t{tool}\tskipped\tneeds {needs[0]}", flush=True)
                continue
            start = time.monotonic()
            locked, line = lock(name, path, python, project, args, fence)
            results.append(locked)
            verdict = "locked" if locked else "FAILED"
            print(
                f"{name}\t{tool}\t{verdict}\t{time.monotonic() - start:.0f} s\t{line}", flush=True
            )
    print(f"{tool}: {sum(results)} of {len(results)} lock")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("projects", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--locks", type=Path, help="keeps each project's lock in a folder here")
    parser.add_argument("--part", action="append", choices=["offline", "online", "uv"])
    parser.add_argument("--gpu", choices=TARGETS, default="RTX 4090", help="for the online part")
    args = parser.parse_intermixed_args()
    found = list(cases(args.projects.absolute(), args.names))
    parts = args.part or ["offline", "online", "uv"]
    with tempfile.TemporaryDirectory() as scratch:
        args.locks = (args.locks or Path(scratch)).absolute()
        if "offline" in parts:
            offline(found, scratch)
        if "online" in parts:
            online(found, args, "gpufix", with_gpufix)
        if "uv" in parts:
            online(found, args, "uv", with_uv)


if __name__ == "__main__":
    main()
