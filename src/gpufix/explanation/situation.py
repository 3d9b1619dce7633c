"""All that a text shows, against which the conditions of the data are tested."""

from collections.abc import Mapping

from msgspec import Struct

from gpufix.catalog.symptoms import Condition
from gpufix.explanation.facts import Facts
from gpufix.explanation.phrases import Sighting
from gpufix.explanation.stacks import Stack
from gpufix.versions import admits


class Situation(Struct, frozen=True):
    seen: Mapping[str, Sighting]
    """The phrases that the text has."""
    facts: Facts
    stack: Stack

    def meets(self, condition: Condition) -> bool:
        facts = self.facts
        versions = {name: mention.version for name, mention in facts.packages.items()}
        return (
            (not condition.phrases or any(phrase in self.seen for phrase in condition.phrases))
            and condition.platform in (None, facts.platform)
            and _within(condition.cuda, self.stack.cuda)
            and _within(condition.driver, (facts.driver or "").partition(".")[0])
            and all(
                versions.get(n) and admits(s, versions[n]) for n, s in condition.packages.items()
            )
            and (not condition.capability or self._has_gpu(condition.capability))
        )

    def _has_gpu(self, specifier: str) -> bool:
        """Whether some GPU is within `specifier`, whichever model its name means."""
        return any(
            all(admits(specifier, gpu.compute_capability) for gpu in readings)
            for readings in self.facts.gpus
        )


def _within(specifier: str, version: str) -> bool:
    return not specifier or (bool(version) and admits(specifier, version))
