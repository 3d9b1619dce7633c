"""The --env option, which `gpufix.environment.discovery` interprets."""

import argparse


def add_env_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--env",
        metavar="ENV",
        help="a folder, a conda name or an interpreter (default: the active one, then ./.venv)",
    )
