"""An argument parser whose help has examples, and whose errors name the near spelling."""

import argparse
import re
from collections.abc import Iterable, Sequence
from typing import NoReturn

from gpufix.errors import InputError


class Parser(argparse.ArgumentParser):
    def format_help(self) -> str:
        from gpufix.cli.examples import example_lines

        return "\n".join([super().format_help(), *example_lines(self.prog), ""])

    def error(self, message: str) -> NoReturn:
        raise self.misuse(message)

    def misuse(self, message: str, word: str = "", known: Iterable[str] = ()) -> InputError:
        from gpufix.system.typos import did_you_mean

        return InputError(message, remedy=f"{did_you_mean(word, known)}See `{self.prog} --help`.")

    def parse(self, words: Sequence[str]) -> argparse.Namespace:
        """Arguments may stand between options."""
        args, left = self.parse_known_args(words)
        unknown = [word for word in left if re.match(r"-+\w", word)]
        # Web pages and word processors turn "--" into a dash.
        unknown += [word for word in words if re.match(r"[\u2013\u2014][a-z]", word)]
        if unknown:
            typed = unknown[0].partition("=")[0]
            options = (name for action in self._actions for name in action.option_strings)
            raise self.misuse(f"unknown option {typed}", typed, options)
        return self.parse_intermixed_args(words) if left else args
