"""Finds the packages that leave a lock when it is resolved again, and how to keep them."""

import re
from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from gpufix.catalog.packages import name_for_conda
from gpufix.commands.resolve.previous import Previous
from gpufix.commands.resolve.repeat import with_options
from gpufix.lockfiles.inputs import from_lock_in, options_in
from gpufix.lockfiles.model import Inputs, Lock
from gpufix.project.discovery import recipe_path, recipes
from gpufix.project.files import read_project
from gpufix.project.model import Project
from gpufix.stack.model import Resolution
from gpufix.versions import normalised

_NAME = re.compile(r"\w[\w.-]*(?=\s*(?:[\[<>=!~;@]|$))")


class Removed(Struct, frozen=True):
    name: str
    version: str
    """Empty if the file did not pin it."""


def removed_from(
    previous: Previous, project: Project, resolution: Resolution, lock: Lock | None
) -> tuple[Removed, ...]:
    """The packages of `previous` that the new file lacks. `lock` is None if that is no lock."""
    before = _versions(previous.lock or read_project([previous.path]))
    names = [*(c.build.name for c in resolution.stack), *(hold.name for hold in resolution.holds)]
    staying = set(map(_known_as, [*names, *_versions(lock or project)]))
    return tuple(Removed(n, before[n]) for n in sorted(before) if _known_as(n) not in staying)


def joined_inputs(previous: Previous, given: Inputs) -> Inputs | None:
    """`given` and the recorded inputs together; None if `given` leaves none of those out."""
    if not previous.header.inputs:
        return None
    recorded = from_lock_in(previous.path.parent, previous.header.inputs)
    before, now = options_in(recorded), options_in(given)
    restated = set(map(_subject, now.get("specs", ())))
    before["specs"] = [spec for spec in before.get("specs", ()) if _subject(spec) not in restated]
    files = [file for file in recorded.files if file not in given.files]
    if "recipe" in now:  # The option takes one recipe, and a recipe is a file.
        others = [name for name in before.pop("recipe", ()) if name not in now["recipe"]]
        files += [str(recipe_path(name)) for name in others if name in recipes()]
    both = {
        name: _once([*before[name], *now.get(name, ())])
        for name in ("specs", "recipe", "extra", "group")
        if set(before.get(name, ())) - set(now.get(name, ()))
    }
    joined = replace(with_options(given, now | both), files=(*files, *given.files))
    return joined if files or both else None


def _versions(source: Lock | Project) -> dict[str, str]:
    if isinstance(source, Lock):
        return {p.name: p.version for p in source.conda} | {p.name: p.version for p in source.pip}
    specifiers = {e.name: str(e.requirement.specifier) for e in source.entries if e.requirement}
    return {
        name: text.lstrip("=") if text.startswith("==") else ""
        for name, text in specifiers.items()
        if name
    }


def _known_as(name: str) -> str:
    return normalised(name_for_conda(name))


def _subject(spec: str) -> str:
    return normalised(found[0]) if (found := _NAME.match(spec)) else spec


def _once(words: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(words))
