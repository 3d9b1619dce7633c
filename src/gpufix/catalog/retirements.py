"""The errors by which a package says that something is gone, from `knowledge/retirements/`.

`tools/retirements.py` reads them from the Python files of releases. After a comment, each line has
the last measured release that does not raise a message, and the start of its longest fixed part.
"""

from functools import cache

from msgspec import Struct

from gpufix.paths import locate_shipped

RETIRING = (
    r"no longer (?:support|accept|available|accessible|allow)|(?:supported|available) any ?more"
    r"|(?:is|are|was|were|been) (?:now )?deprecated|been (?:removed|renamed|replaced|moved)"
    r"|(?:was|were|is|and) removed (?:in|from|as|since)|now removed|by an older version of"
)
"""Each of the messages has such words."""
RETIRING_CUES = ("no longer", "anymore", "any more", "deprecated", "been re", "moved", "older")
"""A line with such words has one of these, which are faster to find."""


class Retirement(Struct, frozen=True):
    package: str
    last_release: str
    message: str


@cache
def load_retirements() -> tuple[Retirement, ...]:
    return tuple(
        Retirement(path.stem, *line.split("\t"))
        for path in sorted((locate_shipped("knowledge") / "retirements").glob("*.tsv"))
        for line in path.read_text("utf-8").splitlines()[1:]
    )
