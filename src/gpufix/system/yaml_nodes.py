"""Reads a user's YAML as nodes, which know their lines and keep `3.10` as typed; writes YAML."""

import sys

import yaml

from gpufix.errors import InputError
from gpufix.system.redaction import strip_credentials

ALIAS_LIMIT = 32
DEPTH_LIMIT = 32
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def parse_yaml(text: str, name: str) -> yaml.Node | None:
    """The root of the one document in `text`, or None if it is empty."""
    text = text.replace("\xa0", " ")  # Text copied from a web page has no-break spaces.
    try:
        _check_limits(text, name)
        root: yaml.Node | None = yaml.compose(text, _LOADER)
    except yaml.MarkedYAMLError as error:
        problem = strip_credentials(", ".join(filter(None, (error.context, error.problem))))
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        remedy = "Check the indentation (spaces, never tabs), colons and quotes; remove any ```."
        raise InputError(f"not YAML: {problem}", where=f"{name}:{line}", remedy=remedy) from None
    except yaml.reader.ReaderError as error:
        problem = f"not YAML: {error.reason}"
        raise InputError(problem, where=name, remedy="Save it as plain text.") from None
    return root


def _check_limits(text: str, name: str) -> None:
    aliases = depth = 0
    for event in yaml.parse(text, _LOADER):
        aliases += isinstance(event, yaml.AliasEvent)
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if aliases > ALIAS_LIMIT or depth > DEPTH_LIMIT:
            raise InputError(
                f"past the limit of {ALIAS_LIMIT} YAML aliases or {DEPTH_LIMIT} levels of nesting",
                where=f"{name}:{event.start_mark.line + 1}" if event.start_mark else name,
                remedy="Write the dependencies as a plain list.",
            )


class _Dumper(yaml.SafeDumper):
    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)  # Lists are indented, as conda writes them.

    def ignore_aliases(self, data: object) -> bool:
        return True


def dump_yaml(document: dict[str, object]) -> str:
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, width=sys.maxsize)
