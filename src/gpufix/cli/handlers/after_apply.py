"""The verification that ends `apply`. Whatever it finds, the change stays."""

import argparse

from gpufix.cli import output
from gpufix.cli.output import working
from gpufix.cli.questions import Asking
from gpufix.cli.views.plan import undo_line
from gpufix.environment.model import Environment
from gpufix.errors import GpufixError


def verification(env: Environment | None, args: argparse.Namespace) -> dict[str, object] | None:
    """Verify `env`, which has just been changed, and show the result. Returns it for the JSON."""
    if env is None or args.no_verify:
        return None
    from gpufix.cli.views import verify as verify_view
    from gpufix.verification.applied import verify_applied

    try:
        with working("Verifying"):
            found = verify_applied(env)
    except (GpufixError, OSError) as error:
        output.say(f"Nothing was verified: {error}")
        return None
    if found is None:
        return None
    lines = verify_view.lines(found)
    if found.status == "faulty":
        lines += ["The change stays.", *([] if args.no_undo else [undo_line(env)])]
    Asking(args).tell(lines)
    return verify_view.as_json(found)
