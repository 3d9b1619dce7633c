"""Weighs the symptoms in a text together with its context and the judgement of its stack."""

import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from math import prod

from msgspec import Struct

from gpufix.catalog.rules import load_rules
from gpufix.catalog.symptoms import Case, Clue, Kind, Symptom, load_explain_tables, load_symptoms
from gpufix.explanation.clash_advice import Reading
from gpufix.explanation.phrases import Sighting, has_phrase, quote_line
from gpufix.explanation.stacks import PossibleFault, ReportedStack, Situation
from gpufix.explanation.wordings import Remarks
from gpufix.findings import Cause, Finding

LIKELY = 0.55
_STRENGTH: dict[Kind, float] = {
    "decisive": 1.3,
    "specific": 1,
    "vague": 0.3,
    "warning": 0.15,
    "wording": 0.12,
    "secondary": 0.05,
    "mention": 0.01,
    "harmless": 0.005,
}
_LATER = 0.75
"""The factor on an error's weight for each equally strong error before it in the text."""
_REPEATED = 0.25
"""The factor on each further sign of a cause, after its strongest."""
_PLAIN = 80
"""A cause with at least this weight stands even if the stack seems to fit."""
_MOST_SWAY = 3
"""The largest factor by which the stack and the clues raise a cause of such a message."""
_ERROR, _WARNING, _CITED = 25, 1.5, 60
"""What a certain fault of the stack adds to its cause's factor: as an error, as a warning, and if
its rule cites this very message."""
_CLEARED = 0.1
"""The factor of a cause that the stack rules out."""
_BESIDES = 0.15
"""The score of a fault that no message points to, as a share of the best."""
_FOR_WANT_OF_BETTER = 1.3
"""That share if the messages say only that something failed."""
_OPEN = 3
"""The factor of a rule's cause, if only a version that the text lacks would tell that it fires."""
_FULL = 0.9
_IDLE_MIB = 600
_SPARE_MIB = 2048
"""More than cuDNN or cuBLAS needs to start."""
_RAISED = r"[a-z](?:Error|Exception): "


class Sign(Struct, frozen=True):
    """A symptom that the text has, and what it means in the text's circumstances."""

    symptom: Symptom
    meaning: Symptom | Case
    line: str
    position: int
    """The number of its line."""
    strength: float

    @property
    def first_cause(self) -> Cause:
        return next(iter(self.meaning.causes))

    @property
    def is_plain(self) -> bool:
        return self.meaning.causes[self.first_cause] >= _PLAIN

    @property
    def is_fatal(self) -> bool:
        """A message that is usually a warning is fatal if it was raised as an exception."""
        if self.symptom.kind == "warning":
            return bool(re.search(_RAISED, self.line))
        return self.symptom.kind != "harmless"


class Suspect(Struct, frozen=True, kw_only=True):
    cause: Cause
    score: float
    signs: tuple[Sign, ...] = ()
    """The signs that point to this cause, the strongest first."""
    fault: PossibleFault | None = None
    clues: tuple[str, ...] = ()

    @property
    def meaning(self) -> Symptom | Case | None:
        """The meaning of the strongest sign, if this cause is that sign's likeliest."""
        return next((s.meaning for s in self.signs[:1] if s.first_cause == self.cause), None)

    @property
    def likely_fault(self) -> Finding | None:
        """The stack's fault, if it is probable. Half the chance will do if the message names it."""
        named = self.meaning and self.signs[0].is_plain
        enough = LIKELY / 2 if named else LIKELY
        return self.fault.finding if self.fault and self.fault.share > enough else None


def select_errors(seen: Mapping[str, Sighting]) -> dict[str, str]:
    """The phrases that tell of a failure, each with its line."""
    errors = (symptom for symptom in load_symptoms() if symptom.kind != "harmless")
    return {p: seen[p].line for error in errors for p in error.phrases if p in seen}


def find_signs(
    situation: Situation,
    present: Sequence[tuple[Sighting, Symptom]],
    remarks: Remarks,
    reading: Reading | None,
) -> list[Sign]:
    """What the `present` symptoms mean, strongest first. With no clear one, wordings count too."""
    if reading:
        line = quote_line(reading.clash.failure.headline, 0)
        present = [*present, (Sighting(sys.maxsize, line), reading.symptom)]
    is_read = reading and reading.clash.is_last and reading.symptom.kind != "mention"
    if not is_read and all(
        _STRENGTH[symptom.kind] < _STRENGTH["wording"] for _, symptom in present
    ):
        present = [*present, *remarks.guess_symptoms(situation.facts)]
    present = present or list(remarks.guess_release())
    signs = []
    for sighting, symptom in present:
        own = _STRENGTH[symptom.kind]
        earlier = {
            other.position
            for other, rival in present
            if other.position < sighting.position and _STRENGTH[rival.kind] >= min(own, 1)
        }
        meaning = next(filter(situation.meets, symptom.case), None) or symptom
        strength = own * _LATER ** min(len(earlier), 3)
        signs.append(Sign(symptom, meaning, sighting.line, sighting.position, strength))
    return sorted(signs, key=lambda sign: -sign.strength)


def rank_suspects(signs: Sequence[Sign], situation: Situation) -> list[Suspect]:
    """The suspects by score: each cause of a sign, and the stack's other probable errors."""
    clues, stack = list(_list_clues(situation)), situation.stack
    causes = dict.fromkeys(cause for sign in signs for cause in sign.meaning.causes)
    suspects = [_score_cause(cause, signs, clues, stack) for cause in causes]
    telling = any(_STRENGTH[sign.symptom.kind] >= _STRENGTH["wording"] for sign in signs)
    failed = any(sign.is_fatal for sign in signs)
    scale = _FOR_WANT_OF_BETTER if failed and not telling else _BESIDES
    scale *= max((suspect.score for suspect in suspects), default=1)
    errors = (f for f in reversed(stack.faults) if f.finding.severity == "error" and f.share > 0.5)
    besides = {f.finding.cause: f for f in errors if f.finding.cause not in causes}
    if signs:  # An error from the GPU shows that the build is not the CPU one after all.
        besides.pop("cpu-only-build", None)
    suspects += (Suspect(cause=c, score=scale * f.share, fault=f) for c, f in besides.items())
    return sorted(suspects, key=lambda suspect: -suspect.score)


def _score_cause(
    cause: Cause, signs: Sequence[Sign], clues: Sequence[Clue], stack: ReportedStack
) -> Suspect:
    bearing = [clue for clue in clues if cause in clue.factors]
    of_clues = prod(clue.factors[cause] for clue in bearing)
    weighed = []
    for sign in signs:
        if weight := sign.meaning.causes.get(cause):
            of_stack, fault = _weigh_stack(cause, sign, stack)
            factor = of_stack * of_clues
            if sign.is_plain:
                factor = max(min(factor, _MOST_SWAY), 1 if weight >= _PLAIN else 0)
            weighed.append((sign.strength * weight * factor, sign, fault))
    weighed.sort(key=lambda entry: -entry[0])
    return Suspect(
        cause=cause,
        score=sum(score * _REPEATED**place for place, (score, _, _) in enumerate(weighed)),
        signs=tuple(sign for _, sign, _ in weighed),
        fault=weighed[0][2],
        clues=tuple(clue.says for clue in bearing if clue.factors[cause] > 1),
    )


def _weigh_stack(
    cause: Cause, sign: Sign, stack: ReportedStack
) -> tuple[float, PossibleFault | None]:
    boosts = {fault: boost for fault in stack.faults if (boost := _weigh_fault(fault, cause, sign))}
    if boosts:
        # A mild fault that the stack probably has tells more than a grave one that it may have.
        return 1 + max(boosts.values()), max(boosts, key=lambda f: (f.share > LIKELY, boosts[f]))
    cleared = {"gpu-arch-unsupported": stack.serves_gpus, "driver-too-old": stack.runs_on_driver}
    return _CLEARED if cleared.get(cause) else 1, None


def _weigh_fault(fault: PossibleFault, cause: Cause, sign: Sign) -> float:
    """How much `fault` raises `cause`. It counts most if its rule cites this message."""
    finding = fault.finding
    rule = next((r for r in load_rules() if r.id == finding.rule), None) if finding.rule else None
    if rule and has_phrase(sign.symptom.phrases, rule.symptom):
        # The rule explains the message even if the symptom's weights lack the rule's cause.
        credited = finding.cause if finding.cause in sign.meaning.causes else sign.first_cause
        return _CITED * fault.share if credited == cause else 0
    if finding.cause != cause or (rule and (finding.severity != "error" or rule.hold)):
        return 0
    # A fault that few of the possible builds have says little.
    return (_ERROR if finding.severity == "error" else _WARNING) * fault.share**2


def _list_clues(situation: Situation) -> Iterator[Clue]:
    yield from filter(situation.meets, load_explain_tables().clue)
    facts = situation.facts
    for rule in situation.stack.open_rules:
        says = f"some builds of {rule.build.packages[0]} give this very message on this GPU"
        yield Clue(factors={rule.cause: _OPEN}, says=says)
    if facts.free_memory is not None:
        factor = 0.1 if facts.free_memory > _SPARE_MIB else 3
        says = f"only {facts.free_memory} MiB were free when it failed"
        yield Clue(factors={"out-of-memory": factor}, says=says)
    elif facts.memory:
        used, total = facts.memory
        # A table that shows an idle GPU was mostly made after the program ended.
        if used >= _FULL * total:
            says = f"the text shows {used} of {total} MiB in use"
            yield Clue(factors={"out-of-memory": 5}, says=says)
        elif _IDLE_MIB < used < total - 2 * _SPARE_MIB:
            yield Clue(factors={"out-of-memory": 0.6}, says="most of the memory is free")
