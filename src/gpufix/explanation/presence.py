"""Which of the symptoms whose phrases are in a text speak for their lines."""

from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from gpufix.catalog.symptoms import Symptom, load_symptoms
from gpufix.catalog.wheels import load_releases
from gpufix.explanation.phrases import Sighting
from gpufix.versions import admits, split_requirement


def select_symptoms(
    seen: Mapping[str, Sighting],
    stated: Iterable[tuple[Sighting, Symptom]],
    installed: Mapping[str, str],
) -> list[tuple[Sighting, Symptom]]:
    """The known symptoms and the `stated` ones, each with where it is first.

    One with a cure says more than others about its lines, unless that cure is `installed` already.
    Of two with cures, the one with the longer phrase says more.
    """
    found = []
    for symptom in load_symptoms():
        if phrases := [phrase for phrase in symptom.phrases if phrase in seen]:
            detail = max(map(len, phrases)) if symptom.cures else 0
            found.append((min(seen[phrase] for phrase in phrases), symptom, detail))
    found += ((sighting, symptom, 0) for sighting, symptom in stated)
    found = [entry for entry in found if not any(is_met(c, installed) for c in entry[1].cures)]
    return [
        (sighting, _add_python(symptom))
        for sighting, symptom, detail in found
        if symptom.kind == "decisive"
        or not any(more > detail and sighting.overlaps(other) for other, _, more in found)
    ]


def is_met(requirement: str, versions: Mapping[str, str]) -> bool:
    """Whether it has a bound, and `versions` keep to it."""
    name, specifier, _ = split_requirement(requirement)
    return bool(specifier and versions.get(name)) and admits(specifier, versions[name])


def _add_python(symptom: Symptom) -> Symptom:
    """An old release often has no wheel for today's Python."""
    for name, specifier, _ in map(split_requirement, symptom.cures[:1]):
        releases = load_releases().get(name, []) if specifier.startswith("<") else []
        last = next((one for one in reversed(releases) if admits(specifier, one.version)), None)
        if last and last.newest_python:
            limit = f"{name} {last.version} has wheels up to Python {last.newest_python}."
            return replace(symptom, step=f"{symptom.step} {limit}")
    return symptom
