"""The target and builds that `explain` gets from flags. Only --env makes it read this machine."""

import os

from msgspec import Struct
from msgspec.structs import replace

from gpufix.catalog.builds import Build
from gpufix.machine.survey import Named, survey
from gpufix.target import Target


class Known(Struct, frozen=True, kw_only=True):
    target: Target | Named
    builds: tuple[Build, ...] = ()
    env: str = ""


def known_of(named: Named, env: str | None) -> Known:
    known = _of_environment(env, named) if env is not None else Known(target=named)
    if named.files and env is None:
        known = Known(target=replace(survey(named).target, glibc=named.glibc))
    return known


def _of_environment(name: str, named: Named) -> Known:
    from gpufix.doctor.checks.judgement import in_use
    from gpufix.doctor.subjects import environment_to_examine
    from gpufix.environment.inventory import Inventory
    from gpufix.environment.layout import platform_of

    env, _ = environment_to_examine(name, named)
    return Known(
        target=replace(survey(named).target, python=env.python, platform=platform_of(env)),
        builds=tuple(in_use(Inventory(env, os.environ).builds)),
        env=env.option,
    )
