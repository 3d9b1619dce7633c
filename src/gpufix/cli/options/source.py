"""The options that say where builds come from: --source and --mirror."""

import argparse

from gpufix.indexes.client import Indexes
from gpufix.indexes.selection import chosen_indexes, chosen_sources


def add_source_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("sources")
    group.add_argument(
        "--source",
        action="append",
        metavar="LIST",
        help="take builds only from these: pypi, pytorch, onnxruntime, conda-forge, conda:CHANNEL",
    )
    group.add_argument(
        "--mirror",
        action="append",
        default=[],
        metavar="SOURCE=URL",
        help="reach a source at this address (repeatable; also GPUFIX_MIRRORS)",
    )


def sources_from(args: argparse.Namespace) -> tuple[str, ...] | None:
    """None if the user sets no limit."""
    return chosen_sources(args.source)


def indexes_from(args: argparse.Namespace, index_url: str | None = None) -> Indexes:
    return chosen_indexes(args.mirror, args.offline, index_url)
