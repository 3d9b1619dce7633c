"""Turns imports that failed into findings, each with a complete fix."""

import shlex
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from gpufix.catalog.providers import is_standard
from gpufix.catalog.system_libraries import find_system_library, find_system_need
from gpufix.environment.inventory import Inventory
from gpufix.environment.model import Environment, make_repair_command
from gpufix.findings import Finding
from gpufix.imports.model import ImportFailure
from gpufix.imports.owners import Owners
from gpufix.imports.providers import get_listed_provider
from gpufix.system.typos import find_near_match
from gpufix.system.wording import name_first

_MOST_NAMED = 3
_LONGEST_HEADLINE = 300


def report_failures(failures: Iterable[ImportFailure], inventory: Inventory) -> list[Finding]:
    """One finding for each fault, however many imports stop at it."""
    return [_report(alike, inventory) for alike in group_faults(failures)]


def group_faults(failures: Iterable[ImportFailure]) -> Iterable[list[ImportFailure]]:
    faults: dict[tuple[str, str, str], list[ImportFailure]] = {}
    for failure in failures:
        faults.setdefault(failure.fault, []).append(failure)
    return faults.values()


def describe_system_install(missing: str, env: Environment | None = None) -> str:
    """How to get the `missing` of a failure of the kind "system-library"."""
    if need := find_system_need(missing):
        return need.fix
    known = find_system_library(missing)
    soname = known.sonames[0] if known and ".so" not in missing else missing
    # Fedora's dnf finds a package by the soname that it provides.
    fedora = f"On Fedora: sudo dnf install {shlex.quote(f'{soname}()(64bit)')}"
    if not known:
        search = f"apt-file search {shlex.quote(soname)}"
        return f"Install {soname}. On Debian or Ubuntu, `{search}` names its package. {fedora}"
    ways = [f"On Debian or Ubuntu: sudo apt-get install {known.debian}", fedora]
    if known.conda and env and env.kind == "conda":
        words = ["conda", "install", "-p", str(env.prefix), "-c", "conda-forge", known.conda]
        ways.append(f"Without root: {shlex.join(words)}")
    return "\n      ".join([f"Install {soname}.", *ways])


def _report(alike: Sequence[ImportFailure], inventory: Inventory) -> Finding:
    first, env = alike[0], inventory.env
    every = dict.fromkeys(str(failure.wanted) for failure in alike)
    wanted = [name for name in every if name.rpartition(".")[0] not in every]
    flags = [word for name in wanted for word in ("--import", name)]
    names = name_first(wanted, _MOST_NAMED)
    needs = {failure.wanted.need for failure in alike}
    verb = "Importing" if "" in needs else "Using" if "attribute" in needs else "Calling"
    finding = Finding(
        cause="package-mismatch",
        summary=f"{verb} {names} fails: {_describe(first, inventory)}.",
        evidence=(first.headline[:_LONGEST_HEADLINE], *_describe_chain(first, inventory)),
        fix=make_repair_command(env, flags),
        packages=tuple(dict.fromkeys(filter(None, (first.supplier, first.asker)))),
        remedy="repair",
    )
    match first.kind:
        case "system-library":
            fix = describe_system_install(first.missing, env)
            return replace(finding, cause="missing-library", fix=fix, remedy="advice")
        case "binary" if _is_library(first.missing):
            return replace(finding, cause="missing-library")
        case "binary" if "DLL load failed" in first.headline:
            return replace(finding, confidence="possible")
        case "gpu":
            fix = "Run it on a machine with a GPU and its driver. In Docker, add `--gpus all`."
            return replace(finding, cause="driver-broken", fix=fix, remedy="advice")
        case "display":
            fix = "Run it on a desktop, or give it a virtual display: xvfb-run -a COMMAND"
            return replace(finding, cause="missing-library", fix=fix, remedy="advice")
        case "missing-module":
            return _advise_on_module(finding, first, inventory)
        case "crash" | "hang" | "other":
            return replace(finding, confidence="possible")
    return finding


def _advise_on_module(finding: Finding, failure: ImportFailure, inventory: Inventory) -> Finding:
    provider = get_listed_provider(failure.missing)
    if provider and provider.repository:
        fix = f"Install {provider.module} from its authors' repository: {provider.repository}"
        return replace(finding, fix=fix, remedy="advice")
    if provider:
        origin = f"{provider.module} comes with {provider.name}"
        evidence = (*finding.evidence, *([origin] if provider.module != provider.name else []))
        return replace(finding, evidence=evidence, packages=(provider.name, *finding.packages))
    if failure.asker:  # One of its extras may name the package, or a release may do without it.
        return replace(finding, confidence="likely")
    if is_standard(failure.missing):
        fix = f"Use a Python that has {failure.missing}, or change the code that imports it."
        return replace(finding, cause="user-code", fix=fix, remedy="advice")
    modules = Owners(inventory.dists.values()).modules
    near = find_near_match(failure.missing, (name for name in modules if "." not in name))
    fix = f"Did you mean {near}? " if near else "Check the name. "
    fix += (
        f"If {failure.missing} is a project's own module, install that project or put its folder "
        "on PYTHONPATH. gpufix knows no package that has it."
    )
    return replace(finding, cause="user-code", confidence="likely", fix=fix, remedy="advice")


def _describe(failure: ImportFailure, inventory: Inventory) -> str:
    asker, supplier = (_name(name, inventory) for name in (failure.asker, failure.supplier))
    who, missing, python = asker or "it", failure.missing, f"Python {inventory.env.python}"
    if not supplier and is_standard(missing) and failure.kind.startswith("missing"):
        return f"{who} uses {missing}, which {python} does not have"
    match failure.kind:
        case "missing-module" if asker:
            return f"{asker} imports {missing}, which is not installed"
        case "missing-module":
            return f"{missing} is not installed"
        case "missing-name" if not missing:
            who = "the code" if failure.is_refusal else who
            return f"{who} is written for another release than {supplier}"
        case "missing-name" if asker:
            return f"{asker} uses {missing}, which {supplier or 'its supplier'} does not have"
        case "missing-name":
            return f"{supplier or 'the installed release'} does not have {missing}"
        case "binary" if _is_library(missing):
            return f"{who} needs {missing}, which it finds in no installed package"
        case "binary" if supplier:
            return f"{who} was built for another release than {supplier}"
        case "binary":
            return f"{who} was built for other libraries than those installed"
        case "version" if failure.headline.startswith(("Syntax", "Indentation", "TabError")):
            return f"{who} has code that {python} cannot read"
        case "version":
            return f"{who} does not accept {supplier or f'{python}, or the version of a package'}"
        case "system-library":
            return f"{who} needs {missing}, which the system lacks. That is no clash of versions"
        case "gpu" | "display":
            lacking = "an NVIDIA GPU" if failure.kind == "gpu" else "a display"
            return f"{who} needs {lacking}, and finds none. That is no clash of versions"
        case "crash":
            return f"Python crashes in {asker}" if asker else "Python crashes"
        case "hang":
            return f"{who} does not finish in time"
    return f"{who} raises an error"


def _is_library(missing: str) -> bool:
    return missing.startswith("lib") and ".so" in missing


def _describe_chain(failure: ImportFailure, inventory: Inventory) -> list[str]:
    names = [_name(name, inventory) for name in reversed(failure.packages)]
    return [f"The import goes through {', then '.join(names)}"] if len(names) > 1 else []


def _name(package: str, inventory: Inventory) -> str:
    copy = inventory.imported.get(package) or inventory.dists.get(package)
    return f"{package} {copy.version}" if copy else package
