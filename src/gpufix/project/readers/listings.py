"""Turns what `pip list` prints into requirements lines, and recognises `conda list`."""

import re
from collections.abc import Iterable, Iterator

from gpufix.project.draft import Draft

CONDA_LISTING = re.compile(
    r"(?mi)^[ \t]*(# *packages in environment at|list of packages in environment|@explicit\b"
    r"|# *\$ *conda create --name|#? *name[ \t]+version[ \t]+build\b"
    r"|[\w.-]+(=\d[\w.+!]*=|[ \t]+\d[\w.+!]*[ \t]+)(py|h[0-9a-f]{7}|<pip>))"
)
_HEADING = re.compile(r"(?i)package +version\b.*")
_NOISE = re.compile(r"(?i)-{3,}[- ]*|\[notice\].*|(warning|deprecation):.*|you (should|are) .*")
_ROW = re.compile(
    r"([A-Za-z0-9][\w.-]*) +(?:(\d[\w.+!-]*)(?: +([^-;].*))?|\((\d[\w.+!-]*)(?:, *(.*))?\))"
)
_FOLDER = re.compile(r"(?i)(/|[a-z]:\\)(?!.*(site|dist)-packages( +\w+)?$)")


def without_pip_list(lines: Iterable[tuple[str, str]], draft: Draft) -> Iterator[tuple[str, str]]:
    """`lines`, each an origin and a line, with rows such as `numpy  1.19.2` made pins."""
    table = False
    for origin, line in lines:
        if _HEADING.fullmatch(line):
            table = True
        elif _NOISE.fullmatch(line):
            if line[0] != "-":
                draft.report("pip", line[:80], "", "this is a message of pip's", origin)
        elif not (row := _ROW.fullmatch(line)):
            yield origin, line
        elif _FOLDER.match(row[3] or row[5] or ""):
            reason = "it was installed from a folder of the machine that made this list"
            draft.report(row[1], " ".join(line.split()), "", reason, origin)
        elif row[3] and not table:
            yield origin, line
        else:
            pin = f"{row[1]}=={row[2] or row[4]}"
            if not table and row[2]:
                draft.report(row[1], " ".join(line.split()), pin, "it has no operator", origin)
            yield origin, pin
