"""What a repository's code and pages can show, from `knowledge/code.toml`."""

from functools import cache

from gpufix.catalog.files import CatalogRecord, read_knowledge


class CodeNeed(CatalogRecord, frozen=True, kw_only=True):
    """Code that uses one of `names` runs only with these `versions` of `package`."""

    package: str
    """A package, or "python"."""
    versions: str
    names: str
    """Dotted names, separated by spaces."""
    inside: str = ""
    """The module that they all start from."""
    what: str = ""
    """What people call those versions."""
    advice: str = ""
    """What is left to do where they cannot be had."""


class CodeTable(CatalogRecord, frozen=True, kw_only=True):
    cite: str
    main_scripts: str
    """A regular expression for the names that projects give their main scripts."""
    hosts: tuple[str, ...]
    """Modules of hosting services. A script that imports one is not meant for this machine."""
    slow_builds: str
    """Packages that mostly have to be compiled, separated by spaces."""
    variant_words: str
    """A regular expression for the words that a package's name may add to its module's."""
    prose_names: dict[str, str]
    """What a sentence calls a package, in lower case."""
    gpu_packages: dict[str, str]
    """For a module, the package with which it uses the GPU."""
    also_imports: dict[str, str]
    """A module of a package that needs another module, which the package does not require."""
    programs: dict[str, str]
    """Packages of a system that pip cannot supply, each with the program that it installs."""
    syntax: dict[str, str]
    """The Pythons that can run a construct: a class of `ast`, or a kind of annotation."""
    needs: tuple[CodeNeed, ...]


@cache
def load_code_table() -> CodeTable:
    return read_knowledge("code.toml", CodeTable)


def is_hosted(dotted: str) -> bool:
    """Whether it belongs to a service that runs the script on its own machines."""
    return f"{dotted}.".startswith(tuple(f"{module}." for module in load_code_table().hosts))


def find_need(dotted: str) -> CodeNeed | None:
    """What a use of this name, or of one inside it, demands."""
    known = _map_needs()
    while dotted and dotted not in known:
        dotted = dotted.rpartition(".")[0]
    return known.get(dotted)


@cache
def _map_needs() -> dict[str, CodeNeed]:
    needs = load_code_table().needs
    return {f"{n.inside}.{name}".lstrip("."): n for n in needs for name in n.names.split()}
