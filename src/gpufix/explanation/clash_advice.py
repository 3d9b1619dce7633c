"""Words a clash between packages as a symptom, so that it is weighed with the others."""

from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace

from gpufix.catalog.providers import list_listed_modules
from gpufix.catalog.symptoms import Kind, Symptom
from gpufix.catalog.system_libraries import find_system_library
from gpufix.explanation.bounds import Bound, find_bound
from gpufix.explanation.calls import can_repair_check, find_named_owner
from gpufix.explanation.clashes import Clash
from gpufix.explanation.package_names import (
    find_known_package,
    find_listed_repository,
    find_pythons,
    is_compiled_part,
)
from gpufix.findings import Cause
from gpufix.system.shell import format_command, quote_word
from gpufix.versions import split_requirement


class Reading(Struct, frozen=True, kw_only=True):
    """What a clash means, and what to do about it."""

    clash: Clash
    symptom: Symptom
    is_exact: bool
    """Its step names what to install."""
    is_measured: bool
    """Its step comes from a measured interface. A symptom about the very message may know more."""
    can_repair: bool


def read_clash(clash: Clash, versions: Mapping[str, str]) -> Reading | None:
    """None if the symptoms can say more about it, as of a CUDA library or an undefined symbol."""
    failure, bound = clash.failure, find_bound(clash, versions)
    change = bound.change if bound else None
    if change:
        asker = "" if clash.caller == change.package else clash.caller
        failure = replace(failure, supplier=change.package, asker=asker)
        clash = replace(clash, kind="call", failure=failure)
    elif clash.kind == "own" and clash.call and can_repair_check(clash.call, clash.named):
        failure = replace(failure, supplier=find_named_owner(clash.call, clash.named))
        clash = replace(clash, kind="call" if failure.supplier else "own", failure=failure)
    hidden = clash.find_hidden_failure(versions)
    asker, supplier = (
        f"{n} {versions.get(n, '')}".strip() for n in (failure.asker, failure.supplier)
    )
    exact = _advise_bound(bound) if bound else _advise_absent(clash)
    if hidden:
        module = "".join(list_listed_modules(hidden)[:1]) or hidden.replace("-", "_")
        shows = f'To see the real error, run: python -c "import {module}".'
        shows += " If that works, restart the program or the notebook."
        exact = f"{exact if bound else ''} {shows}".strip()
    elif clash.demand and clash.demand.asker:
        exact += f" Or move {clash.demand.asker} to a release that accepts the installed one."
    if bound and change and len(bound.requirements) > 1:
        exact += " Each of these has such a name, so take the one that the code uses."
    elif change and change.is_guess:
        exact += " But if the traceback ends in another package, change that one."
    elif change and "<" in change.specifier:
        exact += f" Or {f'upgrade {failure.asker}' if failure.asker else 'change the code'}."
    can_check_call = bool(
        clash.call and not (clash.in_build or exact) and can_repair_check(clash.call, clash.named)
    )
    is_unclear = clash.kind in ("own", "other") and not (clash.on_import or can_check_call)
    if not exact and (clash.kind in ("symbol", "library") or is_unclear):
        return None
    kind: Kind = "vague" if exact or clash.kind not in ("call", "other") else "wording"
    if clash.kind in ("inner", "other", "own") and not exact:
        kind = "mention"
    elif change and change.is_guess:
        kind = "wording"
    elif not clash.is_last:
        kind = "secondary" if clash.message else "warning"
    is_absent = clash.kind in ("module", "library") or (
        clash.demand and not (clash.demand.specifier or clash.demand.upgrades or hidden)
    )
    says = change.says if change else _describe(clash, asker, supplier)
    if hidden:
        says = (
            f"The text shows {hidden} {versions[hidden]}, so it is probably installed and broken."
        )
    cause: Cause = "missing-library" if is_absent else "package-mismatch"
    symptom = Symptom(
        phrases=(),
        kind=kind,
        causes={cause: 100},
        says=says,
        step=exact or _advise_in_general(clash, versions.get(failure.supplier, "")),
    )
    is_elsewhere = clash.kind == "library" or bool(
        clash.kind == "module" and find_listed_repository(failure.missing)
    )
    return Reading(
        clash=clash,
        symptom=symptom,
        is_exact=bool(exact),
        is_measured=bool(change),
        can_repair=(clash.on_import or can_check_call) and not is_elsewhere,
    )


def _describe(clash: Clash, asker: str, supplier: str) -> str:
    missing, who, call = clash.failure.missing, asker or "The code", clash.call
    others = " and ".join(clash.failure.packages[1:2])
    match clash.kind:
        case "demand" if clash.demand and not clash.demand.specifier:
            return f"The message asks for {'a newer ' * clash.demand.upgrades}{clash.demand.name}."
        case "module" if clash.in_build:
            return f"A package's build script imports {missing}, which pip hides from it."
        case "demand" if clash.demand:
            needed = clash.demand.name + clash.demand.specifier
            return f"{who} needs {needed}, and that is not what is installed."
        case "name" | "module" if is_compiled_part(missing):
            return f"The compiled module {missing} is absent, or was built for another Python."
        case "name" if _is_torn(clash):
            return f"{supplier} imports {missing} from itself, and lacks it."
        case "name":
            return f"{who} uses {missing}, which the installed {supplier or 'release'} lacks."
        case "version":
            return f"{who} does not accept the installed {supplier}."
        case "module" if _is_part(missing):
            return f"{who} imports {missing}, which the installed {missing.split('.')[0]} lacks."
        case "module":
            return f"{who} imports {missing}, which is not installed."
        case "python":
            return f"{who} uses {missing}, which this version of Python lacks."
        case "binary":
            return f"{asker or 'A package'} was built for another {supplier} than is installed."
        case "retired":
            return f"The code was written for an older {clash.failure.packages[0]}."
        case "library":
            return f"{who} needs the system library {missing}."
        case "call" | "own" if call and call.lack == "attribute" and (supplier or not asker):
            return f"{who} uses {call}.{call.name}, which {supplier or 'that class'} lacks."
        case "call" if supplier:
            return f"{who} uses {supplier} in a way that this release does not accept."
        case "call" if others:
            return f"A call from {others} fails in {asker}. Their releases may not fit together."
        case "call":
            return f"A call in {asker} fails. It may not fit the package that it calls."
        case "own":
            return f"The code calls {call}() with arguments that it does not accept."
        case "inner":
            return f"{who} fails in its own code. The input is wrong, or made for another release."
    doing = "as it is imported" if clash.on_import else "with this message"
    return f"{who} fails {doing}, most often beside a release that it was not made for."


def _is_part(module: str) -> bool:
    """Python names a module with its dots only if the one above it was found."""
    return "." in module and not find_known_package(module)


def _is_torn(clash: Clash) -> bool:
    """Whether a package fails to import a part of itself."""
    failure = clash.failure
    is_own = failure.packages[:1] == (failure.supplier,)
    return is_own and "cannot import name" in failure.headline


def _advise_bound(bound: Bound) -> str:
    if rule := bound.rule:
        return f"{rule.build.packages[0]}{rule.build.versions} {rule.summary} {rule.fix}"
    step = f"Install {', or else '.join(map(quote_word, bound.requirements))}."
    if bound.usual_hold:
        usual = split_requirement(bound.usual_hold)[0]
        step += f" If it is {usual} that asks for it, {quote_word(bound.usual_hold)} does too."
    return step


def _advise_absent(clash: Clash) -> str:
    missing = clash.failure.missing
    if clash.kind == "library" and (library := find_system_library(missing)):
        return f"Install it. On Debian or Ubuntu: sudo apt-get install {library.debian}"
    if clash.kind == "module" and (url := find_listed_repository(missing)):
        return f"Install {missing} from its authors' repository: {url}"
    if clash.kind == "python" and (pythons := find_pythons(missing)):
        return f"Use Python {pythons}, or a release of the code that supports this Python."
    if clash.kind in ("name", "module") and is_compiled_part(missing):
        name = find_known_package(missing) or missing.partition(".")[0]
        return (
            f"Uninstall {name}, and install it again with the Python that runs the program. "
            "If the environment was made with another Python, make a new one."
        )
    package = find_known_package(missing) if clash.kind == "module" else ""
    if package and clash.in_build:
        return f"Install {package} first. Then run the install again with --no-build-isolation."
    if package:
        return f"Install {package} with the Python that runs the program."
    if demand := clash.demand:
        words = format_command([*["--upgrade"] * demand.upgrades, demand.name + demand.extra])
        return f"Do as the message says, with the Python that runs the program: pip install {words}"
    return ""


def _advise_in_general(clash: Clash, installed: str) -> str:
    """`installed` is the version of the supplier, if that is known."""
    failure = clash.failure
    asker = failure.asker or "the code"
    match clash.kind:
        case "module" if _is_part(failure.missing):
            top = failure.missing.split(".")[0]
            return f"Use the {top} that was current when the code was written."
        case "module":
            return (
                f"gpufix knows no package that has {failure.missing}. If it is a project's own "
                "module, install or build that project, or put its folder on PYTHONPATH."
            )
        case "retired":
            first, *callers = failure.packages
            newer = f" Or upgrade {callers[0]}, which calls it." if callers else ""
            return f"Install an older {first}, or change the code as the message says.{newer}"
        case "inner":
            return (
                f"Check what the code passes to {asker}. If it once worked, use an older {asker}."
            )
        case "own":
            return (
                "If you wrote this class or function, correct the code. If it is a package's, use "
                "the release that the code was written for."
            )
        case "python":
            return (
                f"Use a release of {asker} that supports this Python, or the Python that it names."
            )
        case "name" if not (failure.supplier or failure.asker):
            top = failure.missing.split(".")[0]
            return f"If {top} is an installed package, use the release that the code was made for."
        case "name" if _is_torn(clash):
            return (
                f"Its files may be of two releases: uninstall {failure.supplier}, delete what is "
                "left of its folder, and install it again. If that fails too, use another release."
            )
        case "name" | "binary" | "version" | "call" if failure.supplier and failure.asker:
            return f"Use releases of {failure.supplier} and {asker} that are of the same age."
        case "name" | "binary" | "version" | "call" if failure.supplier:
            step = f"Use the {failure.supplier} that was current when the code was written"
            if not (number := installed.partition("+")[0]):
                return f"{step}."
            older, newer = (quote_word(failure.supplier + sign + number) for sign in "<>")
            return f"{step}: {older} for older code, and {newer} for newer."
    names = " and ".join(failure.packages[:2]) or "the packages"
    return f"Use releases of {names}, and of what they call, that are of the same age."
