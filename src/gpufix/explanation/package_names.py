"""Which package a module or a file belongs to, as far as a log alone can tell."""

import re
from functools import cache

from gpufix.catalog.interfaces import load_measured_packages
from gpufix.catalog.packages import packages
from gpufix.catalog.providers import load_providers
from gpufix.catalog.rules import load_limits
from gpufix.catalog.symptoms import load_explain_tables
from gpufix.versions import normalise_name, split_requirement

_INSTALLED = r"(?i)(?:site|dist)-packages[/\\]+(?:[^/\\\s]+\.egg[/\\]+)?([\w/\\]{1,200})"
_PREFIX = (
    r"""File "((?:/|[A-Za-z]:\\)[\w./\\-]{1,200}?)[/\\](?:lib/python[\d.]+|[Ll]ib)[/\\]site-"""
)
_NOT_AN_ENVIRONMENT = r"/usr(?:/local)?|.*/\.local|.*/pip-build-env-.*"


class LogNames:
    """A module counts as installed if its package is a known one, or the log shows its folder.

    The folder's name then stands for the package. It is shown, and never offered for an install.
    """

    def __init__(self, log: str) -> None:
        self._folders = {_split_path(path)[0] for path in re.findall(_INSTALLED, log)}

    def of_module(self, dotted: str) -> str:
        top = dotted.partition(".")[0]
        return find_known_package(dotted) or (top if top in self._folders else "")

    def of_file(self, file: str) -> str:
        found = re.search(_INSTALLED, file)
        return self.of_module(".".join(_split_path(found[1]))) if found else ""


def find_known_package(module: str) -> str:
    """The package that has `module`, or the nearest module above it. Empty if none is known."""
    while module and module not in _map_modules():
        if "." not in module:
            return name if (name := normalise_name(module)) in list_known_packages() else ""
        module = module.rpartition(".")[0]
    return _map_modules()[module] if module else ""


def name_known_package(word: str) -> str:
    """The package that a message means by `word`: its name, another name, or its module."""
    name = load_explain_tables().aliases.get(word, word)
    if name in list_known_packages():
        return name
    return _map_modules().get(word.replace("-", "_"), "")


def list_named_packages(text: str) -> tuple[str, ...]:
    """The known packages that `text` names, also by a module or as in `np.array`."""
    words = set(re.findall(r"[A-Za-z][\w-]+", text))
    short = load_providers().short_names.items()
    words.update(module.partition(".")[0] for name, module in short if f" {name}." in text)
    found = (name_known_package(word) or name_known_package(word.lower()) for word in words)
    return tuple(sorted(set(filter(None, found))))


def is_compiled_part(module: str) -> bool:
    """By its name, such as `regex._regex` or `torch._C`."""
    return bool(re.fullmatch(load_explain_tables().compiled_parts, module))


def find_pythons(missing: str) -> str:
    """Such as "3.11 or older", for a module or a name of the standard library."""
    names = (missing, missing.partition(".")[0])
    known = load_explain_tables().pythons.items()
    return next((span for name in names for span, listed in known if name in listed), "")


def find_listed_repository(module: str) -> str:
    listed = load_providers().repositories.get(module)
    return listed.url if listed else ""


def find_prefix(log: str) -> str:
    """The environment that the log's frames are in, if they show one that can be changed."""
    prefixes: set[str] = {found.replace("\\", "/") for found in re.findall(_PREFIX, log)}
    own = [prefix for prefix in prefixes if not re.fullmatch(_NOT_AN_ENVIRONMENT, prefix)]
    return own[0] if len(own) == 1 else ""


@cache
def list_versioned_packages() -> frozenset[str]:
    """Those of which gpufix knows how their releases differ."""
    limited = (n for one in load_limits() for n in (*one.packages, split_requirement(one.hold)[0]))
    named = load_explain_tables().aliases.values()
    return frozenset([*limited, *named, *packages(), *load_measured_packages()])


@cache
def list_known_packages() -> frozenset[str]:
    return list_versioned_packages().union(_map_modules().values())


@cache
def _map_modules() -> dict[str, str]:
    listed = {module: release.split()[0] for module, release in load_providers().modules.items()}
    of_families = {m: p.name for p in reversed(packages().values()) for m in p.modules}
    return of_families | listed


def _split_path(path: str) -> list[str]:
    return re.split(r"[/\\]+", path)
