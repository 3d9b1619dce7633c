"""Turns each suspected cause into a finding: its confidence, its evidence and the next step."""

from collections.abc import Iterator, Sequence

from gpufix.catalog import cuda
from gpufix.catalog.symptoms import load_explain_tables
from gpufix.explanation.candidates import PROGRAM
from gpufix.explanation.clash_advice import Reading
from gpufix.explanation.clashes import Clash
from gpufix.explanation.commands import CommandContext, advise_repair, advise_setup, format_command
from gpufix.explanation.facts import Facts
from gpufix.explanation.phrases import has_phrase
from gpufix.explanation.scores import LIKELY, Suspect
from gpufix.explanation.stacks import Situation
from gpufix.explanation.steps import add_other_cures, advise_next_step
from gpufix.findings import Confidence, Finding, Severity
from gpufix.fit import describe_gpu
from gpufix.versions import read_name

_PLACES = 3
_RIVAL = 0.3
"""The first cause is not certain if another has this share of its score."""
_FAINT = 0.1
"""If one cause is likely, another with less than this share of the total needs its own evidence."""
_UNSURE = ("wording", "secondary", "mention", "harmless")


def make_findings(
    suspects: Sequence[Suspect],
    situation: Situation,
    place: CommandContext,
    clash: Clash | None,
    reading: Reading | None,
) -> tuple[Finding, ...]:
    if suspects and reading and _is_about(suspects[0], reading):
        # A plain clash of packages: no guess about CUDA goes beside it.
        about = [s for s in suspects[1:] if not _shares_its_line(s, reading) and _is_backed(s)]
        suspects = [suspects[0], *about]
    total = sum(suspect.score for suspect in suspects)
    settled = bool(suspects) and _is_settled(suspects, situation.facts)
    findings: list[Finding] = []
    for suspect in suspects[:1] if settled else _select_worth_telling(suspects, total):
        confidence: Confidence = "certain" if settled else _rate_confidence(suspect, total)
        if reading and _is_about(suspect, reading):
            findings.append(_report_clash(suspect, reading, confidence, place))
            continue
        cleared = () if findings else _list_ruled_out(suspect, situation)
        fix = advise_next_step(suspect, situation, place, clash)
        advice = load_explain_tables().causes[suspect.cause]
        if advice.cured_by == "program" and _is_shown(suspect, confidence):
            fix += " Reinstalling will not help."
        elif advice.cured_by == "program":
            doctor = format_command("doctor", *(("--env", place.env) if place.env else ()))
            fix += f" {advice.test}: {doctor}"
        fault = suspect.fault
        findings.append(
            Finding(
                cause=suspect.cause,
                severity=_rate_severity(suspect),
                confidence=confidence,
                summary=_summarise(suspect),
                evidence=(*_list_evidence(suspect), *cleared),
                fix=fix,
                packages=fault.finding.packages if fault else _list_moved(suspect),
                rule=fault.finding.rule if fault else None,
            )
        )
    return tuple(findings)


def _list_moved(suspect: Suspect) -> tuple[str, ...]:
    cures = suspect.signs[0].symptom.cures if suspect.meaning else ()
    return tuple(name for name in map(read_name, cures) if name != "python")


def _is_about(suspect: Suspect, reading: Reading) -> bool:
    """Whether the clash is what points to `suspect`, and nothing else says more about it."""
    if not any(sign.symptom is reading.symptom for sign in suspect.signs):
        return False
    first, fault = suspect.signs[0], suspect.likely_fault
    if fault and not reading.is_exact and reading.clash.kind in ("call", "inner", "other"):
        return False
    if first.symptom is reading.symptom:
        return True
    is_second_best = reading.is_measured and first.symptom.kind == "specific"
    is_binary = reading.clash.kind == "binary" and not first.symptom.cures
    knows_more = (reading.is_exact and not is_second_best) or is_binary
    says_more = first.meaning.step and (first.meaning is not first.symptom or not knows_more)
    return _shares_its_line(suspect, reading) and not says_more


def _shares_its_line(suspect: Suspect, reading: Reading) -> bool:
    phrases = (phrase for sign in suspect.signs[:1] for phrase in sign.symptom.phrases)
    return has_phrase(phrases, reading.clash.message or reading.clash.failure.headline)


def _report_clash(
    suspect: Suspect, reading: Reading, confidence: Confidence, place: CommandContext
) -> Finding:
    failure = reading.clash.failure
    line = next(sign.line for sign in suspect.signs if sign.symptom is reading.symptom)
    path = ", then ".join(reversed(failure.packages))
    command = ""
    if reading.can_repair:
        command = advise_repair(place, reading.clash)
    elif not reading.is_exact and reading.clash.kind in ("call", "inner", "retired"):
        command = advise_setup(place)
    return Finding(
        cause=suspect.cause,
        severity="error" if reading.clash.message else _rate_severity(suspect),
        confidence=confidence,
        summary=reading.symptom.says,
        evidence=(
            f"in the text: {line}",
            *([f"the traceback goes through {path}"] if path else []),
        ),
        fix=f"{add_other_cures(reading.symptom.step, suspect, line)} {command}".strip(),
        packages=tuple(dict.fromkeys(filter(None, (failure.supplier, failure.asker)))),
    )


def _is_shown(suspect: Suspect, confidence: Confidence) -> bool:
    """Whether the message itself, or a clue beside it, tells this cause from a faulty build."""
    if confidence == "possible" or not suspect.meaning:
        return False
    sign = suspect.signs[0]
    if suspect.cause == "user-code" and "package-mismatch" in sign.meaning.causes:
        return False  # Another release may be what makes the wrong input.
    return (
        sign.symptom.kind != "vague"
        or sign.is_plain
        or sign.meaning is not sign.symptom
        or bool(suspect.clues)
    )


def _select_worth_telling(suspects: Sequence[Suspect], total: float) -> Sequence[Suspect]:
    if suspects and _rate_confidence(suspects[0], total) == "likely":
        suspects = [s for s in suspects if s.score >= _FAINT * total or _is_backed(s)]
    return suspects[:_PLACES]


def _is_backed(suspect: Suspect) -> bool:
    """Whether the stack has its fault, or it is the first cause of a message of its own."""
    kinds = (sign.symptom.kind for sign in suspect.signs if sign.first_cause == suspect.cause)
    return bool(suspect.likely_fault) or any(kind not in _UNSURE for kind in kinds)


def _rate_confidence(suspect: Suspect, total: float) -> Confidence:
    named = suspect.signs and suspect.signs[0].symptom.kind not in _UNSURE
    return "likely" if named and suspect.score > LIKELY * total else "possible"


def _is_settled(suspects: Sequence[Suspect], facts: Facts) -> bool:
    """Whether the first cause is certain: the message has no other, or every stack has it."""
    first, *others = suspects
    if not first.signs or any(other.score > _RIVAL * first.score for other in others):
        return False
    sign, fault = first.signs[0], first.fault
    if sign.symptom.kind == "decisive" and len(sign.meaning.causes) == 1:
        rivals = (other.signs[0].symptom.kind for other in others if other.signs)
        return not {"decisive", "specific"}.intersection(rivals)
    if not fault or fault.share < 1 or fault.finding.rule or fault.finding.severity != "error":
        return False
    listed = all(n in facts.packages and facts.packages[n].listed for n in fault.finding.packages)
    return listed and sign.meaning.causes[first.cause] >= 90 and len(facts.gpus) <= 1


def _rate_severity(suspect: Suspect) -> Severity:
    fault = suspect.likely_fault
    confirmed = suspect.signs and fault and fault.severity == "error"
    return "error" if confirmed or any(sign.is_fatal for sign in suspect.signs) else "warning"


def _summarise(suspect: Suspect) -> str:
    if (fault := suspect.likely_fault) and not (suspect.fault and suspect.fault.is_guess):
        return _describe_fault(fault)
    return (suspect.meaning or load_explain_tables().causes[suspect.cause]).says


def _describe_fault(fault: Finding) -> str:
    says = fault.summary
    return says[0].upper() + says[1:] if PROGRAM in fault.packages else says


def _list_evidence(suspect: Suspect) -> Iterator[str]:
    quotes: dict[int, str] = {}  # A long line is cut anew for each sign in it.
    for sign in suspect.signs:
        quotes.setdefault(sign.position, sign.line)
    yield from (f"in the text: {line}" for line in list(dict.fromkeys(quotes.values()))[:2])
    if suspect.fault and suspect.fault.is_guess:
        names = " and ".join(suspect.fault.finding.packages)
        most = "most" if suspect.fault.share > LIKELY else "some"
        yield f"the text leaves the builds of {names} open; {most} of them have this fault"
    elif suspect.fault and suspect.likely_fault:
        yield from suspect.likely_fault.evidence[:3]
        if not suspect.fault.exact:
            yield "the text leaves the exact build or GPU open; this is one reading of it"
    elif suspect.fault:
        yield f"one of the builds that it can be: {_describe_fault(suspect.fault.finding)}"
    yield from suspect.clues


def _list_ruled_out(first: Suspect, situation: Situation) -> Iterator[str]:
    """Rules out common wrong guesses, such as "my GPU is too new" or "my CUDA toolkit is wrong"."""
    facts, stack = situation.facts, situation.stack
    if stack.serves_gpus and first.cause != "gpu-arch-unsupported":
        gpus = facts.possible_gpus
        known = (cuda.load_capabilities().get(gpu.compute_capability) for gpu in gpus)
        kinds = " and ".join(dict.fromkeys(kind.generation for kind in known if kind))
        names = " and ".join(build.name for build in stack.frameworks)
        yield f"{kinds} is supported: the GPU code of {names} runs on the {describe_gpu(gpus[0])}"
    if first.cause in ("gpu-arch-unsupported", "known-bad-build") and first.fault:
        for build in stack.frameworks:
            alone = build.source and build.cuda and not build.needs
            if alone and build.name in first.fault.finding.packages:
                toolkit = f" ({facts.toolkit})" if facts.toolkit else ""
                yield f"the system's CUDA toolkit{toolkit} plays no part: {build} has its own"
