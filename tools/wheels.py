"""Measures `knowledge/wheels.tsv` from the names of the wheels on PyPI, for Linux on x86-64.

python tools/wheels.py [PACKAGE...]     # these are added to the packages that it has
"""

import re
import sys
from collections import defaultdict
from itertools import groupby
from pathlib import Path

from releases import parse_release

from gpufix.catalog.wheels import load_releases
from gpufix.indexes.selection import choose_indexes

FILE = Path(__file__).resolve().parents[1] / "knowledge" / "wheels.tsv"
WHEEL = r".*-cp(\d)(\d+)-(\w+)-.*linux.*x86_64\.whl"


def list_lines(package, files):
    pythons, lasting = defaultdict(set), set()
    for file in files:
        if (tags := re.fullmatch(WHEEL, file.filename)) and (release := parse_release(file)):
            pythons[release].add((int(tags[1]), int(tags[2])))
            lasting |= {release} if tags[3] == "abi3" else set()

    def format_span(release):
        oldest, newest = ("{}.{}".format(*end(pythons[release])) for end in (min, max))
        return f"{oldest}\t{'' if release in lasting else newest}"

    for span, releases in groupby(sorted(pythons), key=format_span):
        yield f"{package}\t{span}\t{' '.join(map(str, releases))}\n"


if __name__ == "__main__":
    indexes = choose_indexes((), offline=False)
    lines = ["# Read from the names of the wheels on PyPI, for Linux on x86-64.\n"]
    for package in sorted({*load_releases(), *sys.argv[1:]}):
        lines += list_lines(package, indexes.list_files("pypi", "", package))
    FILE.write_text("".join(lines), "utf-8")
