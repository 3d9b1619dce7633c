"""The steps of `explain`: read the text, judge the stack that it names, and rank the causes."""

from collections.abc import Iterator, Sequence
from itertools import chain, pairwise

from msgspec import Struct

from gpufix.catalog.builds import Build
from gpufix.catalog.symptoms import all_phrases, context, symptoms
from gpufix.explanation.advice import Place, findings_for
from gpufix.explanation.fact_patterns import Picker
from gpufix.explanation.facts import Facts, with_known
from gpufix.explanation.passages import Source, passages, with_cues
from gpufix.explanation.phrases import Sightings
from gpufix.explanation.scores import errors_in, ranked, signs_in
from gpufix.explanation.stacks import Situation, judged
from gpufix.explanation.wordings import Remarks
from gpufix.findings import Finding
from gpufix.machine.survey import Named
from gpufix.project.model import Project
from gpufix.target import Target

_WHOLE_PASSAGES = 2


class Explanation(Struct, frozen=True, kw_only=True):
    findings: tuple[Finding, ...]
    """At most three, the likeliest first."""
    facts: Facts
    recognised: bool
    """Whether the text has a known symptom or wording. If not, findings only warn of its stack."""
    asides: tuple[str, ...] = ()
    """Errors in the text that have nothing to do with the GPU, each with what to do."""


def explain(
    source: Source,
    *,
    target: Target | Named | None = None,
    builds: Sequence[Build] = (),
    project: Project | None = None,
    env: str = "",
    flags: Sequence[str] = (),
) -> Explanation:
    """The causes of the error in `source`: a text, its lines, or a binary stream.

    Nothing is read from this machine. `target` and the installed `builds` override what the text
    says, and the pins of `project` fill its gaps. The commands in the fixes name the environment
    `env`, with `flags`.
    """
    hiding = (phrase for symptom in symptoms() if symptom.hides for phrase in symptom.phrases)
    sightings, picker, remarks = Sightings(all_phrases(), hiding), Picker(), Remarks()
    for lines, telling in _skimmed(source):
        sightings.read(lines)
        picker.read(telling)
        remarks.read(telling)
    facts = with_known(picker.make_facts(), target, builds, project)
    stack = judged(facts, builds, errors_in(sightings.found))
    situation = Situation(sightings.found, facts, stack)
    signs = signs_in(situation, remarks)
    place = Place(env, tuple(flags), project.files[:1] if project else ())
    findings = findings_for(ranked(signs, situation), situation, place)
    asides = tuple(f"{a.says} {a.step}" for a in context().aside if situation.meets(a))
    return Explanation(findings=findings, facts=facts, recognised=bool(signs), asides=asides)


def _skimmed(source: Source) -> Iterator[tuple[list[str], list[str]]]:
    """Each passage, with its lines that may tell a fact: all of them, at the ends of the text."""
    for number, (lines, following) in enumerate(pairwise(chain(passages(source), [None]))):
        if lines:
            at_an_end = number < _WHOLE_PASSAGES or following is None
            yield lines, lines if at_an_end else with_cues(lines, context().cues, neighbours=1)
