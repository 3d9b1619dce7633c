"""The steps of `explain`: read the text, judge the stack that it names, and rank the causes."""

from collections.abc import Iterator, Sequence
from itertools import chain, pairwise
from typing import TYPE_CHECKING

from msgspec import Struct

from gpufix.catalog.builds import Build
from gpufix.catalog.symptoms import list_phrases, load_explain_tables, load_symptoms
from gpufix.explanation.advice import make_findings
from gpufix.explanation.clash_advice import read_clash
from gpufix.explanation.clashes import ClashReader
from gpufix.explanation.commands import CommandContext
from gpufix.explanation.fact_patterns import FactReader
from gpufix.explanation.facts import Facts, add_known_facts
from gpufix.explanation.passages import Source, read_passages, select_cued_lines
from gpufix.explanation.phrases import PhraseFinder
from gpufix.explanation.presence import select_symptoms
from gpufix.explanation.scores import find_signs, rank_suspects, select_errors
from gpufix.explanation.stacks import Situation, judge_reported_stack
from gpufix.explanation.statements import Statements
from gpufix.explanation.wordings import Remarks
from gpufix.findings import Finding
from gpufix.machine.survey import NamedTarget
from gpufix.project.model import Project
from gpufix.target import Target

if TYPE_CHECKING:
    from gpufix.imports.owners import Owners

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
    target: Target | NamedTarget | None = None,
    builds: Sequence[Build] = (),
    project: Project | None = None,
    env: str = "",
    flags: Sequence[str] = (),
    log: str = "",
    owners: "Owners | None" = None,
) -> Explanation:
    """The causes of the error in `source`: a text, its lines, or a binary stream.

    Nothing is read from this machine. `target` and the installed `builds` override what the text
    says, and the pins of `project` fill its gaps. The commands in the fixes name the environment
    `env`, with `flags`, and the file `log` that holds the text. `owners` are those of `env`.
    """
    hiding = (phrase for symptom in load_symptoms() if symptom.hides for phrase in symptom.phrases)
    sightings, picker, remarks = PhraseFinder(list_phrases(), hiding), FactReader(), Remarks()
    clashes, statements = ClashReader(), Statements()
    for lines, telling in _skim(source):
        clashes.read(telling)
        sightings.read(lines)
        picker.read(telling)
        remarks.read(telling)
        statements.read(telling)
    facts = add_known_facts(picker.make_facts(), target, builds, project)
    stack = judge_reported_stack(facts, builds, select_errors(sightings.found))
    situation = Situation(sightings.found, facts, stack)
    versions = {name: m.version for name, m in facts.packages.items() if m.version}
    versions |= {name: dist.version for name, dist in owners.dists.items()} if owners else {}
    clash = clashes.find_clash(owners)
    reading = read_clash(clash, versions) if clash else None
    named_only = () if owners else [name for name, m in facts.packages.items() if not m.listed]
    installed = {name: number for name, number in versions.items() if name not in named_only}
    installed |= {"python": facts.python} if facts.python else {}
    present = select_symptoms(sightings.found, statements.list_symptoms(facts.python), installed)
    signs = find_signs(situation, present, remarks, reading)
    place = CommandContext(env, tuple(flags), project.files[:1] if project else (), log)
    findings = make_findings(rank_suspects(signs, situation), situation, place, clash, reading)
    asides = tuple(f"{a.says} {a.step}" for a in load_explain_tables().aside if situation.meets(a))
    return Explanation(findings=findings, facts=facts, recognised=bool(signs), asides=asides)


def _skim(source: Source) -> Iterator[tuple[list[str], list[str]]]:
    """Each passage, with its lines that may tell a fact: all of them, at the ends of the text."""
    for number, (lines, following) in enumerate(pairwise(chain(read_passages(source), [None]))):
        if lines and (number < _WHOLE_PASSAGES or following is None):
            yield lines, lines
        elif lines:
            yield lines, select_cued_lines(lines, load_explain_tables().cues, neighbours=1)
