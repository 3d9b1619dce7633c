"""Guesses the cause of a message that matches no symptom, by `knowledge/wordings.toml`."""

import re
from collections import deque
from collections.abc import Iterator, Sequence

from gpufix.catalog.packages import packages
from gpufix.catalog.symptoms import Symptom, load_explain_tables, load_symptoms, load_wordings
from gpufix.explanation.facts import Facts
from gpufix.explanation.package_names import name_known_package
from gpufix.explanation.passages import select_cued_lines
from gpufix.explanation.phrases import PhraseFinder, Sighting, quote_line
from gpufix.system.shell import quote_word

_KEPT = 200
_FEW_WORDS = r" (?:\w+ ){0,4}"
_MANY_WORDS = r" (?:\w+ ){0,24}"
_SPELLINGS = (
    (r"(?<=[a-z])(?=[A-Z][a-z])|(?<=[A-Z]{2})(?=Error)", " "),
    (r"(?i)(?:can'?t|cannot|unable to|not able to)\b", "can not"),
    (r"(?i)n't\b", " not"),
    (r"(?<=\d)\.(?=\d)", "p"),
    (r"[\W_]+", " "),
)
# As Python prints a frame, and as IPython does.
_FRAME = r"""File "?([^"]{1,300}\.pyx?)[":]|(\S{1,300}\.pyx?) in """
_INSTALLED = r"-packages[\\/]{1,2}(\w+)"
_FAILS_WITH = (
    r"(?i)(?<!no )(?<!0 )(?<!without )\b(?:error|exception|fails|crashes)\b.{0,200}"
    r"\b(?:with|since|using|updating to|upgrading to) `?([\w-]+)(?:==| v?)(\d+(?:\.\d+)+)"
)
_EXCEPTION = r"[\w.]{1,80}(?:Error|Exception): "


class Remarks:
    """The first and the last lines of a text that may speak of a failure."""

    def __init__(self) -> None:
        self._first: list[str] = []
        self._last: deque[str] = deque(maxlen=_KEPT)

    def read(self, lines: Sequence[str]) -> None:
        remarks = select_cued_lines(lines, load_explain_tables().subjects, neighbours=0)
        room = _KEPT - len(self._first)
        self._first += remarks[:room]
        self._last += remarks[room:]

    def guess_symptoms(self, facts: Facts) -> Iterator[tuple[Sighting, Symptom]]:
        """Each wording that matches, with its first line. A line counts for one wording only."""
        remarks = [*self._first, *self._last]
        origins = _find_origins(remarks, facts)
        words = {line: _split_words(line) for line in _drop_noise(list(dict.fromkeys(remarks)))}
        benign = _compile(load_wordings().benign)
        left = {
            line: origins.get(line, "") + text
            for line, text in words.items()
            if not benign.search(text)
        }
        for wording in load_wordings().wording:
            if not left:  # Compiling the remaining wordings would cost more than all else here.
                return
            pattern = _compile(wording.phrases)
            if found := [line for line, text in left.items() if pattern.search(text)]:
                yield Sighting(0, quote_line(found[0], 0)), wording
                left = {line: text for line, text in left.items() if line not in found}

    def guess_release(self) -> Iterator[tuple[Sighting, Symptom]]:
        """For an unknown error that the text itself links to one release of a package."""
        for line in _drop_noise([*self._first, *self._last]):
            found = re.search(_FAILS_WITH, line)
            if found and (name := name_known_package(found[1].lower())):
                older = quote_word(f"{name}<{found[2]}")
                symptom = Symptom(
                    phrases=(),
                    kind="mention",
                    causes={"package-mismatch": 100},
                    says=f"The error is unknown. The text links it to {name} {found[2]}.",
                    step=f"For older code, install {older}. For newer code, upgrade {name}.",
                )
                yield Sighting(0, quote_line(line, 0)), symptom
                return


def _compile(phrases: Sequence[str]) -> re.Pattern[str]:
    """One pattern for all `phrases`, which are in the notation of `Wordings`."""
    terms = load_wordings().terms
    either = re.sub(r"<(\w+)>", lambda term: f"(?:{terms[term[1]]})", "|".join(phrases))
    return re.compile(f" (?:{either}) ".replace(" ~ ", _FEW_WORDS).replace(" ... ", _MANY_WORDS))


def _find_origins(lines: Sequence[str], facts: Facts) -> dict[str, str]:
    """Where each exception was raised, if the text has to do with a GPU package at all."""
    modules = {module for package in packages().values() for module in package.modules}
    concerns_gpu = bool(facts.gpus or facts.packages.keys() & packages().keys())
    origins, origin = {}, " @unknown"
    for line in lines:
        if frame := re.match(_FRAME, line):
            path = frame[1] or frame[2]
            installed = re.search(_INSTALLED, path)
            # A frame of Cython's has a path that starts at the package.
            module = installed[1] if installed else path.partition("/")[0]
            ours = module in modules or module in load_explain_tables().aliases
            concerns_gpu |= ours
            origin = " @package" if installed or ours else " @script"
        elif re.match(_EXCEPTION, line):
            origins[line], origin = origin, " @unknown"
    return origins if concerns_gpu else {}


def _drop_noise(lines: Sequence[str]) -> list[str]:
    harmless = (symptom for symptom in load_symptoms() if symptom.kind == "harmless")
    noise = [phrase for symptom in harmless for phrase in symptom.phrases]
    noise += (phrase for aside in load_explain_tables().aside for phrase in aside.phrases)
    return PhraseFinder(noise).select_unmatched(lines)


def _split_words(line: str) -> str:
    for pattern, replacement in _SPELLINGS:
        line = re.sub(pattern, replacement, line)
    return f" {line.lower().strip()} "
