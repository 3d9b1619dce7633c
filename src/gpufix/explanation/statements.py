"""Symptoms that are made for one text: of a retired feature, a failed install or bad syntax."""

import re
import sys
from collections import deque
from collections.abc import Iterator, Sequence

from gpufix.catalog.retirements import RETIRING, RETIRING_CUES, load_retirements
from gpufix.catalog.symptoms import Cure, Symptom, describe_cure, load_explain_tables
from gpufix.explanation.installs import INSTALL_CUES, explain_install
from gpufix.explanation.passages import select_cued_lines
from gpufix.explanation.phrases import PhraseFinder, Sighting, quote_line

_KEPT = 300
_UNREAD = r"(?m)^(.{1,400})\n(?:[ ^~]*\n)?(SyntaxError: invalid (?:syntax|token))$"
"""A newer Python adds a guess to the message where it sees a slip."""
_AFTER_ALL = sys.maxsize - 1
"""A known symptom of the same message counts first."""


class Statements:
    def __init__(self) -> None:
        self._retiring: deque[str] = deque(maxlen=_KEPT)
        self._installing: deque[str] = deque(maxlen=_KEPT)
        self._parsing: deque[str] = deque(maxlen=_KEPT)

    def read(self, lines: Sequence[str]) -> None:
        self._retiring += select_cued_lines(lines, RETIRING_CUES, neighbours=1)
        self._installing += select_cued_lines(lines, INSTALL_CUES, neighbours=0)
        self._parsing += select_cued_lines(lines, ["syntaxerror: invalid"], neighbours=2)

    def list_symptoms(self, python: str | None) -> Iterator[tuple[Sighting, Symptom]]:
        yield from self._find_retirement()
        yield from self._find_syntax()
        if found := explain_install(self._installing, python):
            yield Sighting(-1, quote_line(found[0], 0)), found[1]

    def _find_retirement(self) -> Iterator[tuple[Sighting, Symptom]]:
        # An earlier release often warns in the very words that a later one raises.
        lines = [line for line in self._retiring if not re.search(r"(?i)warn", line)]
        if not re.search(RETIRING, " ".join(lines)):
            return
        finder = PhraseFinder(one.message for one in load_retirements())
        finder.read(lines)
        said = [one for one in load_retirements() if one.message in finder.found]
        if one := max(said, key=lambda one: len(one.message), default=None):
            cure = Cure(
                phrases=(one.message,),
                says=f"After {one.last_release}, {one.package} gave up what the code asks for.",
                install=(f"{one.package}<={one.last_release}",),
                otherwise="Change the code as the message says.",
                cite="",
            )
            yield Sighting(_AFTER_ALL, finder.found[one.message].line), describe_cure(cure)

    def _find_syntax(self) -> Iterator[tuple[Sighting, Symptom]]:
        text = "\n".join(line.strip(" \t>`") for line in self._parsing)
        for code, error in re.findall(_UNREAD, text)[-1:]:
            known = load_explain_tables().syntax.items()
            if python := next((python for form, python in known if re.search(form, code)), ""):
                cure = Cure(
                    phrases=(error,),
                    says="The line is written for another version of Python.",
                    install=(python,),
                    otherwise="Look for a slip in it, or in the line before.",
                    is_sure=False,
                    cite="",
                )
                yield Sighting(_AFTER_ALL, quote_line(f"{code} {error}", 0)), describe_cure(cure)
