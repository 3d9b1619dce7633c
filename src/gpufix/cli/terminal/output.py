"""Writes to the terminal: results on standard output, messages on standard error."""

import logging
import sys
from typing import TextIO

import msgspec

from gpufix.system.redaction import printable, scrubbed


def show(text: str = "") -> None:
    _write(sys.stdout, text)


def say(text: str = "") -> None:
    _write(sys.stderr, text)


def show_json(value: object) -> None:
    import json

    print(json.dumps(scrubbed(_public(msgspec.to_builtins(value))), indent=2), flush=True)


def _public(value: object) -> object:
    """Plain data, less the field of each finding that only gpufix reads."""
    if isinstance(value, dict):
        private = "remedy" if "cause" in value else None
        return {key: _public(item) for key, item in value.items() if key != private}
    return list(map(_public, value)) if isinstance(value, list | tuple) else value


def show_log(logger: logging.Logger) -> None:
    """Show the progress messages of `logger` and its children."""
    logger.handlers = [_Say()]
    logger.setLevel(logging.INFO)


class _Say(logging.Handler):
    """Says each message once, however often a search repeats the step that gives it."""

    def __init__(self) -> None:
        super().__init__()
        self._said: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        message = prefix + record.getMessage()
        if message not in self._said:
            say(message)
        if not message.startswith(" "):  # An indented line is an installer's own.
            self._said.add(message)


def _write(stream: TextIO | None, text: str) -> None:
    if stream is None:  # Closed by whoever started gpufix.
        return
    encoding = stream.encoding or "utf-8"
    safe = printable(text).encode(encoding, "backslashreplace").decode(encoding)
    if stream.isatty():
        from shutil import get_terminal_size

        from gpufix.cli.terminal.lines import wrapped

        width = get_terminal_size().columns
        safe = "\n".join(wrapped(line, width) for line in safe.split("\n"))
    print(safe, file=stream, flush=True)
