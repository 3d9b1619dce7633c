"""Reads conda's environment.yml, hand-written or exported.

Its platform selectors, `sel(win): name` and `name  # [not win]`, become environment markers:
https://github.com/conda/ceps/blob/main/cep-0024.md
"""

import ast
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
from gpufix.system.yaml_nodes import parse_yaml

log = logging.getLogger(__name__)

_MAPPING, _LIST, _NULL = (f"tag:yaml.org,2002:{kind}" for kind in ("map", "seq", "null"))
_KEY_SELECTOR = re.compile(r"sel *\((.*)\)")
_COMMENT_SELECTOR = re.compile(r"\s#\s*\[([^][]*)\]\s*$")
_SHAPE = "List conda packages under `dependencies:`, and pip's under a `- pip:` item there."
# Each platform's marker, and the words that are true on it.
_PLATFORMS = {
    'sys_platform == "linux" and platform_machine == "x86_64"': "linux unix linux64 x86 x86_64",
    'sys_platform == "linux" and platform_machine == "aarch64"': "linux unix aarch64",
    'sys_platform == "linux" and platform_machine == "ppc64le"': "linux unix ppc64le",
    'sys_platform == "darwin" and platform_machine == "x86_64"': "osx unix osx64 x86 x86_64",
    'sys_platform == "darwin" and platform_machine == "arm64"': "osx unix arm64",
    'sys_platform == "win32"': "win win64 x86 x86_64",
}
_WORDS = set(" ".join(_PLATFORMS.values()).split())
_SELECTOR_LIMIT = 200


def read(path: Path, text: str, context: ReaderContext) -> Iterator[Statement]:
    root = parse_yaml(text, str(path))
    sections = _list_pairs(root, path) if root and root.tag == _MAPPING else []
    if "dependencies" not in dict(sections):
        problem = "not an environment.yml: it has no `dependencies:`"
        raise InputError(problem, where=str(path), remedy=_SHAPE)
    yield ProjectSetting("conda", "", Origin(str(path)))
    comments = enumerate(map(_COMMENT_SELECTOR.search, text.split("\n")))
    markers = {number: _translate_selector(found[1]) for number, found in comments if found}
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
            raise _get_origin(node, path).make_error("`pip:` is outside `dependencies:`", _SHAPE)
        elif key == "variables" and node.tag == _MAPPING:
            reason = "a lock holds no variables; `conda env config vars set` sets them"
            names = [variable.value for variable, _ in node.value if _get_text(variable, path)]
            yield LineEdit(key, ", ".join(names), "", reason, _get_origin(node, path))
        else:
            log.info("%s: `%s:` is no dependency, and is left out.", path, key)


def _read_dependency(
    item: Node, path: Path, markers: dict[int, str], context: ReaderContext
) -> Iterator[Statement]:
    """`markers` has those of the lines that end in a selector, by their number from 0."""
    origin = _get_origin(item, path)
    if item.tag != _MAPPING:
        if text := _get_text(item, path):
            yield from read_spec(text, origin, markers.get(item.start_mark.line, ""))
        return
    for key, section in _list_pairs(item, path):
        if (found := _KEY_SELECTOR.fullmatch(key)) and (marker := _translate_selector(found[1])):
            yield from read_spec(_get_text(section, path), origin, marker)
            continue
        if key != "pip":
            raise origin.make_error(f"unknown section {key[:40]!r}", _SHAPE)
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
        raise _get_origin(node, path).make_error("expected keys and values", _SHAPE)
    return [(_get_text(key, path).lower(), value) for key, value in node.value]


def _list_items(node: Node, path: Path) -> list[Node]:
    if node.tag == _LIST and isinstance(node.value, list):
        return list(node.value)
    if node.tag == _NULL:
        return []
    remedy = "Start each item with a dash and a space."
    raise _get_origin(node, path).make_error("expected a list", remedy)


def _get_text(node: Node, path: Path) -> str:
    if not isinstance(node.value, str):
        raise _get_origin(node, path).make_error("expected one line of text", _SHAPE)
    return "" if node.tag == _NULL else node.value.strip()


def _get_origin(node: Node, path: Path) -> Origin:
    return Origin(str(path), node.start_mark.line + 1)


def _translate_selector(expression: str) -> str:
    """Empty if `expression` is not about platforms, or is true on none, like a mere comment."""
    try:
        tree = ast.parse(expression.strip()[:_SELECTOR_LIMIT], mode="eval").body
        true = [marker for marker, words in _PLATFORMS.items() if _is_true(tree, words.split())]
    except (SyntaxError, ValueError):
        return ""
    return " or ".join(true)


def _is_true(node: ast.expr, true: list[str]) -> bool:
    match node:
        case ast.Name(word) if word in _WORDS:
            return word in true
        case ast.UnaryOp(ast.Not(), operand):
            return not _is_true(operand, true)
        case ast.BoolOp(operator, parts):
            values = [_is_true(part, true) for part in parts]
            return all(values) if isinstance(operator, ast.And) else any(values)
    raise ValueError(node)
