"""What each command does, in a module or folder of its name. Nothing here parses or prints.

To add the command `gpufix NAME`:

1. Write `commands/NAME.py`. It joins the lower layers, and returns a typed result.
2. Write `cli/handlers/NAME.py`, with `configure(parser)` and `run(args)`. `run` calls step 1 and
   prints the result. If that takes more than a few lines, they go into `cli/views/NAME.py`.
3. Add NAME to `COMMANDS` and `EXAMPLES` in `cli/usage.py`, and run `docs/generate.py`.

A command that installs packages gives its plan to `common.plan.run_plan`.
"""
