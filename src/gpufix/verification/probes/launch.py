"""Imports frameworks in a given order, runs their operations, and reports each as it ends.

The one argument is a file with a request in JSON. Reports go between the frameworks' own output,
so that a reader can tell which step wrote what, and in which one the process died.
"""

import importlib.util
import json
import os
import sys
import traceback
from pathlib import Path
from typing import Any

PACKAGE = "gpufix_probes"


class Session:
    def __init__(self, on_gpu: bool) -> None:
        self._on_gpu = on_gpu
        self._common = importlib.import_module(PACKAGE + ".common")
        self._output = os.dup(1)

    def run(self, probes: "list[dict[str, Any]]") -> None:
        imported = [probe for probe in probes if self._step(probe, "import") == "passed"]
        for probe in imported:
            for operation in probe["operations"]:
                if self._step(probe, operation) == "fell back":
                    break
        self._report(module=probes[0]["module"], operation="exit", result="started")

    def _step(self, probe: "dict[str, Any]", operation: str) -> str:
        self._report(module=probe["module"], operation=operation, result="started")
        try:
            result, detail = self._attempt(probe, operation)
        except self._common.Unsupported as error:
            result, detail = "skipped", str(error)
        except self._common.FellBack as error:
            result, detail = "fell back", str(error)
        except Exception as error:
            traceback.print_exc()
            result, detail = "failed", _headline(error)
        self._report(module=probe["module"], operation=operation, result=result, detail=detail)
        return result

    def _attempt(self, probe: "dict[str, Any]", operation: str) -> "tuple[str, str]":
        module = importlib.import_module(probe["module"])
        if operation == "import":
            return "passed", ""
        function = getattr(importlib.import_module(PACKAGE + "." + probe["script"]), operation)
        found = function(module, self._on_gpu)
        try:
            expected = function(module, False)
        except Exception as error:
            return "skipped", "it ran, but the CPU gave nothing to compare: " + _headline(error)
        detail = self._common.difference(found, expected)
        return "wrong numbers" if detail else "passed", detail

    def _report(self, **fields: object) -> None:
        line = self._common.MARK + json.dumps(dict(fields, libraries=_libraries()))
        os.write(self._output, f"\n{line}\n".encode())


def _headline(error: Exception) -> str:
    first = next(iter(str(error).strip().splitlines()), "")
    first = first.encode(errors="backslashreplace").decode()  # A file's name may not be Unicode.
    return f"{type(error).__name__}: {first}"


def _libraries() -> "list[str]":
    """The shared libraries in this process, where the system lists them."""
    if sys.platform == "win32":
        import ctypes

        kernel, handles = ctypes.WinDLL("kernel32"), (ctypes.c_void_p * 4096)()
        own, used, name = ctypes.c_void_p(-1), ctypes.c_ulong(), ctypes.create_unicode_buffer(32768)
        kernel.K32EnumProcessModules(own, handles, ctypes.sizeof(handles), ctypes.byref(used))
        loaded = map(ctypes.c_void_p, filter(None, handles))
        return sorted(name.value for one in loaded if kernel.GetModuleFileNameW(one, name, 32768))
    maps = Path("/proc/self/maps")
    lines = maps.read_bytes().decode(errors="replace").splitlines() if maps.exists() else []
    return sorted({line[line.index("/") :] for line in lines if ".so." in line and "/" in line})


def _register_package() -> None:
    """Its parent folder stays off `sys.path`, where gpufix's modules could hide the user's."""
    folder = Path(__file__).resolve().parent
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != folder]
    spec = importlib.util.spec_from_file_location(PACKAGE, str(folder / "__init__.py"))
    assert spec
    sys.modules[PACKAGE] = importlib.util.module_from_spec(spec)


if __name__ == "__main__":
    _register_package()
    request = json.loads(Path(sys.argv.pop()).read_text("utf-8"))
    Session(request["on_gpu"]).run(request["probes"])
