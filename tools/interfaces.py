"""Measures `knowledge/interfaces/` from releases on PyPI. No code of theirs is run.

python tools/interfaces.py [PACKAGE...]     # default: all of knowledge/interfaces.toml
"""

import ast
import re
import sys
import warnings
from collections import defaultdict
from pathlib import Path

from releases import choose_archives, read_sources

from gpufix.catalog.interfaces import load_measured_packages
from gpufix.indexes.selection import choose_indexes

FOLDER = Path(__file__).resolve().parents[1] / "knowledge" / "interfaces"
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


def list_arguments(function):
    arguments = function.args
    count = 99 if arguments.vararg else len(arguments.posonlyargs + arguments.args)
    return {f"#{count}", *(one.arg for one in arguments.args + arguments.kwonlyargs)}


def read_class(node, lines):
    """Its scopes, each with its names. A base is a name that starts with a colon."""
    source = b"\n".join(lines[node.lineno - 1 : node.end_lineno]).decode(errors="replace")
    methods = [one for one in node.body if isinstance(one, FUNCTIONS)]
    fields = {ast.unparse(one.target) for one in node.body if isinstance(one, ast.AnnAssign)}
    assigned = (t for one in node.body if isinstance(one, ast.Assign) for t in one.targets)
    members = {one.name for one in methods} | {t.id for t in assigned if isinstance(t, ast.Name)}
    members |= {*fields, *re.findall(r"\bself\.(\w+)(?::[^=\n]+)? = ", source)}
    bases = {":" + ast.unparse(base).partition("[")[0].rpartition(".")[2] for base in node.bases}
    yield node.name, members | {base for base in bases if base[1:].isidentifier()}
    yield from ((f"{node.name}.{one.name}()", list_arguments(one)) for one in methods)
    if any("dataclass" in ast.unparse(one) for one in node.decorator_list):
        yield f"{node.name}.__init__()", fields
    if ":NamedTuple" in bases:
        yield f"{node.name}.__new__()", fields


def read_module(source):
    try:
        nodes, found = ast.parse(source).body, []
    except (SyntaxError, ValueError):
        return []
    for node in nodes:
        if isinstance(node, FUNCTIONS):
            found.append((f"{node.name}()", list_arguments(node)))
        elif isinstance(node, ast.ClassDef):
            found += read_class(node, source.splitlines())
        elif isinstance(node, ast.If | ast.Try):
            nodes += node.body + node.orelse
    return found


def measure(archives, skips):
    """For each scope and each of its names, the numbers of the releases that have it."""
    seen, modules = defaultdict(lambda: defaultdict(set)), {}
    for number, archive in enumerate(archives):
        sources = read_sources(archive, skips)
        modules = {one: modules[one] if one in modules else read_module(one) for one in sources}
        for scope, names in (entry for module in modules.values() for entry in module):
            for name in ("", *names):
                seen[scope][name].add(number)
    return seen


def format_scope(scope, names):
    """Empty if nothing in it has changed, unless it is a class, which others may derive from."""
    spans = defaultdict(list)
    for name, numbers in sorted(names.items()):
        if not name.startswith(":"):
            spans[f"{min(numbers)}-{max(numbers)}"].append(name)
    own, *others = spans
    if not others and scope.endswith("()"):
        return ""
    bases = sorted(name[1:] for name in names if name.startswith(":"))
    fields = ([scope], [own, *bases], *([span, *spans[span]] for span in sorted(others)))
    return "\t".join(map(" ".join, fields)) + "\n"


def format_file(package, releases, seen):
    head = f"# Read from the releases of {package} on PyPI.\n{' '.join(releases)}\n"
    return head + "".join(format_scope(scope, seen[scope]) for scope in sorted(seen))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    indexes = choose_indexes((), offline=False)
    for package in sys.argv[1:] or load_measured_packages():
        measured = load_measured_packages()[package]
        archives = choose_archives(indexes.list_files("pypi", "", package), measured)
        contents = (indexes.session.get(one.url).content for one in archives.values())
        seen = measure(contents, measured.skips)
        (FOLDER / f"{package}.tsv").write_text(format_file(package, archives, seen), "utf-8")
        print(package, len(archives), "releases", flush=True)
