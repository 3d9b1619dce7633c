"""`gpufix apply --repair`."""

import argparse
from contextlib import AbstractContextManager

from gpufix.cli import output
from gpufix.cli.handlers.after_apply import verification
from gpufix.cli.options import indexes_from, named_in, sources_from
from gpufix.cli.output import working
from gpufix.cli.questions import Asking
from gpufix.cli.views import repair as repair_view
from gpufix.cli.views.text import target_lines
from gpufix.commands.repair import (
    Options,
    Outcome,
    environment_to_repair,
    machine_to_repair_for,
    repair,
)


def run(args: argparse.Namespace) -> int:
    options = Options(
        sources=sources_from(args),
        dry_run=args.dry_run,
        system=args.system,
        check=not args.no_check,
        keep_undo=not args.no_undo,
    )
    named, user = named_in(args), _Terminal(args)
    env = environment_to_repair(args.env, named)
    user.tell([f"Environment: {env}"])
    machine = machine_to_repair_for(env, named)
    user.tell(target_lines(machine.target, machine.applied))
    outcome = repair(env, machine, options, indexes_from(args), user)
    user.tell(repair_view.closing_lines(env, outcome, undoable=options.keep_undo))
    verified = verification(env, args) if outcome.status == "applied" else None
    if args.json:
        more = {"target_as_applied": machine.applied, "verification": verified}
        output.show_json({**repair_view.as_json(env, outcome), **more})
    return int(bool(outcome.errors) or outcome.status in ("refused", "declined"))


class _Terminal(Asking):
    def review(self, outcome: Outcome) -> None:
        self.tell(repair_view.review_lines(outcome))

    def waiting(self) -> AbstractContextManager[None]:
        return working("Downloading and installing")
