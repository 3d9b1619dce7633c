"""Reads conda's environment.yml, hand-written or exported."""

import logging
import re
from collections.abc import Iterator
from pathlib import Path

from yaml import Node

from gpufix.errors import InputError
from gpufix.lockfiles.pip_lines import split_logical_lines
from gpufix.project.model import Origin
from gpufix.project.readers.conda_lines import read_spec
from gpufix.project.readers.requirements import IncludeScope, read_lines
from gpufix.project.statements import LineEdit, ProjectSetting, ReaderContext, Statement
from gpufix.project.syntax.selectors import translate_selector
from gpufix.system.yaml_nodes import parse_yaml

log = logging.getLogger(__name__)

_MAPPING, _LIST, _NULL = (f"tag:yaml.org,2002:{kind}" for kind in ("map", "seq", "null"))
_KEY_SELECTOR = re.compile(r"sel *\((.*)\)")
_COMMENT_SELECTOR = re.compile(r"\s#\s*\[([^][]*)\]\s*$")
_SHAPE = "List conda packages under `dependencies:`, and pip's under a `- pip:` item there."


def read(path: Path, text: str, context: ReaderContext) -> Iterator[Statement]:
    root = parse_yaml(text, str(path))
    sections = _list_pairs(root, path) if root and root.tag == _MAPPING else []
    if "dependencies" not in dict(sections):
        problem = "not an environment.yml: it has no `dependencies:`"
        raise InputError(problem, where=str(path), remedy=_SHAPE)
    yield ProjectSetting("conda", "", Origin(str(path)))
    comments = enumerate(map(_COMMENT_SELECTOR.search, text.split("\n")))
    markers = {number: translate_selector(found[1]) for number, found in comments if found}
    for key, node in sections:
        if key == "name":
            yield ProjectSetting("name", _get_text(node, path), _get_origin(node, path))
        elif key == "channels":
            for item in _list_items(node, path):
                if channel := _get_text(item, path):
                    yield ProjectSetting("channel", channel, _get_origin(item, path))
        elif key == "dependencies":
            for item in _list_items(node, path):
                yield from _read_dependency(item, path, markers, context)
        elif key == "pip":
            raise InputError(
                "`pip:` is outside `dependencies:`",
                where=str(_get_origin(node, path)),
                remedy=_SHAPE,
            )
        elif key == "variables" and node.tag == _MAPPING:
            reason = "a lock holds no variables; `conda env config vars set` sets them"
            listed = ", ".join(
                variable.value for variable, _ in node.value if _get_text(variable, path)
            )
            yield LineEdit(key, listed, "", reason, _get_origin(node, path))
        else:
            log.info("%s: `%s:` is no dependency, and is left out.", path, key)


def _read_dependency(
    item: Node, path: Path, markers: dict[int, str], context: ReaderContext
) -> Iterator[Statement]:
    """`markers` has those of the lines that end in a selector, by their number from 0."""
    if item.tag != _MAPPING:
        if text := _get_text(item, path):
            yield from read_spec(
                text, _get_origin(item, path), markers.get(item.start_mark.line, "")
            )
        return
    for key, section in _list_pairs(item, path):
        if (found := _KEY_SELECTOR.fullmatch(key)) and (marker := translate_selector(found[1])):
            yield from read_spec(_get_text(section, path), _get_origin(item, path), marker)
            continue
        if key != "pip":
            raise InputError(
                f"unknown section {key[:40]!r}", where=str(_get_origin(item, path)), remedy=_SHAPE
            )
        lines = (
            (_get_origin(node, path), _add_marker(line, markers.get(node.start_mark.line, "")))
            for node in _list_items(section, path)
            for _, line in split_logical_lines(_get_text(node, path))
        )
        yield from read_lines(lines, IncludeScope(context, path.parent, (str(path),)))


def _add_marker(line: str, marker: str) -> str:
    if not marker or line.startswith("-"):
        return line
    requirement, _, own = line.partition(";")
    return f"{requirement} ; ({own}) and ({marker})" if own else f"{requirement} ; {marker}"


def _list_pairs(node: Node, path: Path) -> list[tuple[str, Node]]:
    if not all(isinstance(pair, tuple) for pair in node.value):
        raise InputError(
            "expected keys and values", where=str(_get_origin(node, path)), remedy=_SHAPE
        )
    return [(_get_text(key, path).lower(), value) for key, value in node.value]


def _list_items(node: Node, path: Path) -> list[Node]:
    if node.tag == _LIST and isinstance(node.value, list):
        return list(node.value)
    if node.tag == _NULL:
        return []
    remedy = "Start each item with a dash and a space."
    raise InputError("expected a list", where=str(_get_origin(node, path)), remedy=remedy)


def _get_text(node: Node, path: Path) -> str:
    if not isinstance(node.value, str):
        raise InputError(
            "expected one line of text", where=str(_get_origin(node, path)), remedy=_SHAPE
        )
    return "" if node.tag == _NULL else node.value.strip()


def _get_origin(node: Node, path: Path) -> Origin:
    return Origin(str(path), node.start_mark.line + 1)
