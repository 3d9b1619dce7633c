"""Runs imports one after another, and reports each. It runs under the environment's own Python,
3.6 or later, where gpufix is absent. The one argument is a file with a request in JSON.
"""

import _imp
import faulthandler
import gc
import importlib
import json
import marshal
import os
import site
import sys
import traceback
from contextlib import suppress
from importlib.machinery import PathFinder, SourceFileLoader
from pathlib import Path
from types import FunctionType, ModuleType, TracebackType
from typing import Any

MARK = "@gpufix-probe "
TAKES_ANY_NUMBER, TAKES_ANY_KEYWORD = 4, 8  # As in `inspect`, which is slow to import.
LONGEST_WAIT = 10**6  # In seconds. faulthandler refuses a number that its timer cannot hold.


class UnmetNeedError(Exception):
    pass


class FailedModules:
    """Makes a module that has failed fail again in the same way, without running it twice.

    A second run meets the remains of the first, and gives errors that no user would see.
    """

    def __init__(self) -> None:
        self._errors: dict[str, tuple[BaseException, TracebackType]] = {}

    def remember(self, error: BaseException) -> None:
        step = error.__traceback__
        while step:
            name = step.tb_frame.f_globals.get("__name__", "")
            if step.tb_frame.f_code.co_name == "<module>" and name not in sys.modules:
                self._errors.setdefault(name, (error, step))
                for inner in [other for other in sys.modules if other.startswith(name + ".")]:
                    del sys.modules[inner]
            step = step.tb_next

    def find_spec(self, name: str, path: object = None, target: object = None) -> Any:
        return importlib.machinery.ModuleSpec(name, self) if name in self._errors else None  # type: ignore[arg-type]

    def create_module(self, spec: object) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        error, step = self._errors[module.__name__]
        raise error.with_traceback(step)


def lay_over(folders: "list[str]", sites: "list[str]", hidden: "set[str]") -> None:
    """Put `folders` before the environment's own packages, and hide the files in `hidden`."""
    first = min((sys.path.index(s) for s in sites if s in sys.path), default=len(sys.path))
    sys.path[first:first] = folders
    find_spec = PathFinder.find_spec

    def find_visible(name: str, path: Any = None, target: Any = None) -> Any:
        if path is not None:  # Several packages share a folder such as google/.
            inside = [p[len(s) :] for p in path for s in sites if p.startswith(s + os.sep)]
            path = [*(folder + rest for rest in inside for folder in folders), *path]
        spec = find_spec(name, path, target)
        return None if spec and spec.origin in hidden else spec

    PathFinder.find_spec = staticmethod(find_visible)  # type: ignore[assignment, method-assign]
    for folder in folders:
        site.addsitedir(folder)


def keep_bytecode_in(folder: str) -> None:
    """Without bytecode, each run compiles torch again. It must not go into the environment.

    Code is kept with its source and not by its place, so releases share what has not changed.
    """
    compile_source = SourceFileLoader.source_to_code

    def source_to_code(loader: Any, data: Any, path: Any, *more: Any, **options: Any) -> Any:
        if not (isinstance(data, bytes) and isinstance(path, str)) or options:
            return compile_source(loader, data, path, *more, **options)
        name = (
            f"{'.'.join(Path(path).parts[-2:])}.{len(data)}.{sys.hexversion}.{sys.flags.optimize}"
        )
        with suppress(OSError, EOFError, ValueError, TypeError):
            source, code = marshal.loads(Path(folder, name).read_bytes())
            if source == data:
                _imp._fix_co_filename(code, path)  # type: ignore[attr-defined]
                return code
        code = compile_source(loader, data, path, *more)
        with suppress(OSError, ValueError):
            Path(folder, name).write_bytes(marshal.dumps((data, code)))
        return code

    with suppress(OSError):
        Path(folder).mkdir(parents=True, exist_ok=True)
    SourceFileLoader.source_to_code = source_to_code  # type: ignore[assignment, method-assign]


def bar_folder(folder: str, kept: "list[str]") -> None:
    """An editable install can make a project's own scripts importable."""
    load = SourceFileLoader.exec_module
    allowed = tuple(os.path.realpath(place) + os.sep for place in kept if place)

    def exec_module(loader: Any, module: ModuleType) -> None:
        path = os.path.realpath(loader.path)
        if path.startswith(folder + os.sep) and not path.startswith(allowed):
            raise ImportError(f"gpufix does not run the project's own {loader.path}")
        load(loader, module)

    SourceFileLoader.exec_module = exec_module  # type: ignore[assignment, method-assign]


def run_import(module: str, name: str, is_use: bool, need: str, needed: str, guarded: int) -> None:
    __import__(module)  # Unlike import_module, it leaves importlib's frames out of a traceback.
    found: object = sys.modules[module]
    for place, part in enumerate(filter(None, name.split("."))):
        if (is_use and not isinstance(found, ModuleType)) or (
            place < guarded and not hasattr(found, part)
        ):
            return
        module += "." + part
        found = look_up(found, part, module)
    if need == "attribute":
        if not has_attribute(found, needed):
            raise UnmetNeedError
    elif need and refuses_call(find_function(found, is_known_to_fail=not is_use), need, needed):
        raise UnmetNeedError


def find_holder(modules: "list[str]", name: str) -> str:
    """The first of `modules` that has `name`, or else the first."""
    for module in modules:
        with suppress(ImportError):
            if hasattr(importlib.import_module(module), name.partition(".")[0]):
                return module
    return modules[0]


def find_function(called: Any, is_known_to_fail: bool) -> Any:
    """A decorator may accept more than the function in it, so only a failure justifies a look."""
    is_plain_class = isinstance(called, type) and type(called).__call__ is type.__call__
    if is_plain_class and called.__new__ is object.__new__:
        called = called.__init__
    if not is_known_to_fail:
        return called
    import inspect

    return inspect.unwrap(getattr(called, "__func__", called))


def refuses_call(function: Any, need: str, needed: str) -> bool:
    """True only if the call is sure to fail. A signature that is merely declared may be false."""
    if type(function) is not FunctionType:
        return False
    code = function.__code__
    if need == "count":
        return not code.co_flags & TAKES_ANY_NUMBER and code.co_argcount < int(needed)
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    if need == "keyword":
        return not code.co_flags & TAKES_ANY_KEYWORD and needed not in names
    first_default = code.co_argcount - len(function.__defaults__ or ())
    optional = [*names[first_default : code.co_argcount], *(function.__kwdefaults__ or ())]
    return needed in names and needed not in optional


def has_attribute(owner: Any, name: str) -> bool:
    """Whether the class has it, declares it, or sets it when it makes an object."""
    import dis
    import inspect

    bases = getattr(owner, "__mro__", ())
    makers = (inspect.unwrap(base.__init__) for base in bases)
    steps = (s for one in makers if type(one) is FunctionType for s in dis.get_instructions(one))
    return (
        hasattr(owner, name)
        or any(name in getattr(base, "__annotations__", ()) for base in bases)
        or any(step.opname == "STORE_ATTR" and step.argval == name for step in steps)
    )


def look_up(parent: object, part: str, dotted: str) -> object:
    try:
        return getattr(parent, part)
    except AttributeError as error:
        if not hasattr(parent, "__path__"):
            raise
        absent = error
    try:
        __import__(dotted)
        return sys.modules[dotted]
    except ModuleNotFoundError as error:
        if error.name != dotted:
            raise
    raise absent


def main(request: "dict[str, Any]") -> None:
    output, failed, process = os.dup(1), FailedModules(), os.getpid()

    def report(outcome: str, text: str = "") -> None:
        text = text.encode(errors="backslashreplace").decode()  # A file's name may not be Unicode.
        line = MARK + json.dumps({"outcome": outcome, "traceback": text})
        os.write(output, f"\n{line}\n".encode())

    if request["folders"] or request["hidden"]:
        lay_over(request["folders"], request["sites"], set(request["hidden"]))
    keep_bytecode_in(request["bytecode"])
    if request["barred"]:
        bar_folder(request["barred"], [sys.prefix, sys.base_prefix, *request["folders"]])
    sys.meta_path.insert(0, failed)
    gc.set_threshold(100_000)  # An import keeps what it makes, so collecting often only costs time.
    for wanted in request["imports"]:
        report("started")
        faulthandler.dump_traceback_later(min(request["limit"], LONGEST_WAIT), file=output)
        outcome, text = "passed", ""
        try:
            others = wanted.pop("also_in")
            if others:
                __import__(wanted["module"])  # If that fails, it is the error to report.
                wanted["module"] = find_holder([wanted["module"], *others], wanted["name"])
            run_import(**wanted)
        except BaseException as error:  # A package may call sys.exit.
            outcome, text = "failed", traceback.format_exc()[-100_000:]
            failed.remember(error)
        if os.getpid() != process:  # The package has forked.
            break
        report(outcome, text)
    os._exit(0)  # What the packages do at exit takes time, and is not part of an import.


if __name__ == "__main__":
    sys.path[:] = [entry for entry in sys.path if Path(entry) != Path(__file__).resolve().parent]
    main(json.loads(Path(sys.argv.pop()).read_text("utf-8")))
