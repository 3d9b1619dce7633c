"""Symptoms that are made for one text, as of a retired feature, a failed install or bad syntax."""

import re
import sys
from collections import deque
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from gpufix.catalog.retirements import RETIRING, RETIRING_CUES, load_retirements
from gpufix.catalog.symptoms import Cure, Symptom, describe_cure, load_explain_tables, load_symptoms
from gpufix.explanation.installs import INSTALL_CUES, explain_install
from gpufix.explanation.passages import select_cued_lines
from gpufix.explanation.phrases import PhraseFinder, Sighting, quote_line

_KEPT = 300
_UNREAD = r"(?m)^(.{1,400})\n(?:[ ^~]*\n)?(SyntaxError: invalid (?:syntax|token))$"
"""A newer Python adds a guess to the message where it sees a slip."""
_IMPORTED = r"cannot import name \W?(\w+)\W? from \W?(\w+(?:\.\w+)*)"
_BEFORE_ALL = -1
_AFTER_ALL = sys.maxsize - 1
"""A known symptom of the same message counts first."""


class Statements:
    def __init__(self) -> None:
        self._retiring: deque[str] = deque(maxlen=_KEPT)
        self._installing: deque[str] = deque(maxlen=_KEPT)
        self._parsing: deque[str] = deque(maxlen=_KEPT)
        self._stating: deque[str] = deque(maxlen=_KEPT)

    def read(self, lines: Sequence[str]) -> None:
        self._retiring += select_cued_lines(lines, RETIRING_CUES, neighbours=1)
        self._installing += select_cued_lines(lines, INSTALL_CUES, neighbours=0)
        self._parsing += select_cued_lines(lines, ["syntaxerror: invalid"], neighbours=2)
        cues = (cue for one in load_explain_tables().statement for cue in one.phrases)
        self._stating += select_cued_lines(lines, [*cues, "cannot import name"], neighbours=0)

    def list_symptoms(self, python: str | None) -> Iterator[tuple[Sighting, Symptom]]:
        yield from self._find_retirement()
        yield from self._find_syntax()
        yield from self._find_stated_versions()
        yield from self._find_imported_names()
        if found := explain_install(self._installing, python):
            yield Sighting(_BEFORE_ALL, quote_line(found[0], 0)), found[1]

    def _find_stated_versions(self) -> Iterator[tuple[Sighting, Symptom]]:
        for known in load_explain_tables().statement:
            matches = (re.search(known.pattern, line) for line in self._stating)
            if found := next(filter(None, matches), None):
                install = tuple(one.format_map(found.groupdict()) for one in known.install)
                cure = replace(
                    known, says=known.says.format_map(found.groupdict()), install=install
                )
                symptom = replace(describe_cure(cure), kind=known.kind)
                yield Sighting(_BEFORE_ALL, quote_line(found.string, 0)), symptom

    def _find_imported_names(self) -> Iterator[tuple[Sighting, Symptom]]:
        """The cure of "a has no attribute b" is also that of "cannot import name b from a"."""
        for found in list(filter(None, (re.search(_IMPORTED, x) for x in self._stating)))[-3:]:
            said = f"{found[2]} has no attribute {found[1]}"
            for symptom in load_symptoms():
                own = (phrase.removeprefix("module ").rstrip("$.") for phrase in symptom.phrases)
                if symptom.cures and said in own:
                    seen = Sighting(_AFTER_ALL, quote_line(found.string, 0))
                    yield seen, replace(symptom, phrases=(found[0],))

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
                says=f"After {one.last_release}, {one.package} dropped what the code asks for.",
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
