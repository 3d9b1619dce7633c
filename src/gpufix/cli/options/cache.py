"""The options that say where downloads go: --cache-dir and --no-cache."""

import argparse
from contextlib import AbstractContextManager
from pathlib import Path

from gpufix.paths import caching


def add_cache_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--cache-dir",
        type=Path,
        metavar="DIR",
        help="keep every download here, uv's and conda's too (also GPUFIX_CACHE_DIR)",
    )
    parser.add_argument(
        "--no-cache", action="store_true", help="keep no download afterwards, as in an image"
    )


def cache_from(args: argparse.Namespace) -> AbstractContextManager[None]:
    return caching(args.cache_dir, keep=not args.no_cache)
