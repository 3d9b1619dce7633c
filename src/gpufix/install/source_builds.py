"""Builds a plan's source packages: in isolation, or against the locked host.

The host is the framework that an extension compiles against: torch, for flash-attn.
"""

import logging
import os
import re
import shutil
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

import gpufix
from gpufix.catalog.source_packages import Sdist, find_build_need, find_known_sdist, load_host
from gpufix.catalog.sources import DEFAULT_SOURCE
from gpufix.errors import BuildFailed
from gpufix.indexes.uv_messages import (
    has_failed_script,
    has_unresolved_build_requirements,
    is_needed_to_build,
    read_reason,
)
from gpufix.install.build_tools import (
    check_host,
    find_conda_compilers,
    find_missing_compilers,
    find_missing_headers,
    make_compile_error,
)
from gpufix.install.installer import UvInstaller, list_sites
from gpufix.install.nvcc_downloads import download_toolkit, find_toolkit
from gpufix.install.toolkits import MissingTool, Toolkit, choose_own_toolkit
from gpufix.lockfiles.direct import DirectReference, is_local
from gpufix.lockfiles.model import PipPackage
from gpufix.paths import get_cache_dir, make_large_scratch, parse_file_url
from gpufix.plan.build_settings import BuildSetting, locate_sdist_note
from gpufix.plan.downloads import get_chosen_file
from gpufix.solver.pip.sdists import read_build_requirements, read_texts
from gpufix.system.textfiles import remember
from gpufix.system.tools import ToolFailed
from gpufix.versions import normalise_name

log = logging.getLogger(__name__)

_OF_A_COMPILER = re.compile(r"\S:(\d+:)* (fatal )?error\b|\): (fatal )?error\b|^\w+ fatal +:|^ld: ")
"""Errors as gcc, nvcc, MSVC and the linker write them."""
_SHORT, _FIRST_ERRORS, _LAST_LINES = 20, 6, 6  # In lines of a build's output.
# A fake torch.py. Many a setup.py catches ImportError and skips its kernels, so this exits instead.
_ALARM = """import os
os.write(2, ("No module named %r" % __name__).encode())
os._exit(1)
"""


class BuildScript(Struct, frozen=True):
    """What a package's build files show."""

    requires: tuple[str, ...] = ()
    kernels: bool = False


class Extension(Struct, frozen=True):
    package: PipPackage
    requires: tuple[str, ...]
    toolkit: Toolkit | MissingTool | None
    """None if it has no kernels. A MissingTool if it may have some that cannot be compiled."""


class Builder:
    def __init__(self, setting: BuildSetting, installer: UvInstaller) -> None:
        self._setting, self._installer, self._env = setting, installer, installer.env

    def build_alone(self, package: PipPackage) -> Extension | None:
        """Build `package` in isolation, or return it if it needs `build_against_host`."""
        if (file := get_chosen_file(package)) and not locate_sdist_note(file.sha256).exists():
            remember(locate_sdist_note(file.sha256), "")
        known = find_known_sdist(package.name, package.version)
        if known and known.hosted:
            return self._make_extension(package, kernels=True)
        if known and known.on_cpu:
            self._build_own_kernels(package, known)
            return None
        with make_large_scratch() as folder:
            (folder / f"{load_host().name}.py").write_text(_ALARM)
            alarm = {"PYTHONPATH": str(folder)} if self._setting.host and not known else {}
            built = self._build_isolated(package, alarm)
        return None if built else self._make_extension(package, kernels=False)

    def _build_own_kernels(self, package: PipPackage, known: Sdist) -> None:
        """The user's own words in a variable come last, and so count most."""
        switches = {name: os.environ.get(name, "") for name in known.variables}
        if self._setting.is_built_for_gpu(package):
            toolkit = choose_own_toolkit(package, self._setting, self._env.prefix)
            if isinstance(toolkit, MissingTool):
                raise make_compile_error([package.name], [*self._list_lacks(), toolkit])
            log.info("Building %s for %s", package.name, ", ".join(toolkit.archs))
            for name, text in known.variables.items():
                switches[name] = f"{text.format(**spell_archs(toolkit))} {switches[name]}".strip()
            home, nvcc = str(toolkit.home), shutil.which("nvcc", path=toolkit.home / "bin") or ""
            switches |= {"CUDA_HOME": home, "CUDAToolkit_ROOT": home, "CUDACXX": nvcc}
        # uv's own cache may hold a wheel that was built with other switches.
        cache = {"UV_CACHE_DIR": str(self._setting.locate_cache(switches))}
        self._build_isolated(package, switches | cache)

    def _build_isolated(self, package: PipPackage, alarm: dict[str, str]) -> bool:
        """Returns False if the build needs the host. With `alarm`, even an optional import does."""
        name, pins, needs = load_host().name, self._setting.pins, list[str]()
        # Folders and repositories stay in uv's own cache, where locking has fetched them.
        own = get_chosen_file(package) and (pins or self._setting.host)
        cache = {"UV_CACHE_DIR": str(self._setting.locate_cache(*alarm))} if own else {}
        while True:
            settings = {
                # Without this, uv would download the newest torch and build against that.
                "build-constraint-dependencies": [f"{name}<0", *pins],
                "extra-build-dependencies": needs and {package.name: needs},
            }
            try:
                self._installer.build(package, self._make_variables() | cache | alarm, settings)
            except ToolFailed as failure:
                if is_needed_to_build(name, failure.stderr):
                    return False
                if pins and has_unresolved_build_requirements(failure.stderr):
                    pins = []  # They conflict with the package's own build requirements.
                else:
                    needs.append(self._find_need(package, failure, needs))
            else:
                return True

    def build_against_host(self, extension: Extension) -> None:
        package, toolkit = extension.package, extension.toolkit
        archs = f" for {', '.join(toolkit.archs)}" if isinstance(toolkit, Toolkit) else ""
        log.info("Building %s against %s%s", package.name, self._setting.host, archs)
        if not isinstance(toolkit, MissingTool):
            self._build_with(extension, make_switches(package, toolkit) if toolkit else {})
            return
        # basicsr compiles its kernels only on request, so it needs no toolkit. CUDA_HOME names
        # an absent folder so that other packages fail: unset, they would silently skip kernels.
        nowhere = self._setting.locate_cache() / "no-toolkit"
        absent = Toolkit(nowhere, "", self._setting.capabilities)
        try:
            self._build_with(extension, make_switches(package, absent))
        except BuildFailed as failure:
            toolkit = download_toolkit(toolkit, self._setting, self._installer.indexes)
            if isinstance(toolkit, Toolkit):
                self.build_against_host(replace(extension, toolkit=toolkit))
                return
            if not self._build_isolated(package, {}):
                raise make_compile_error(
                    [package.name], [*self._list_lacks(), toolkit]
                ) from failure
        log.warning("%s is built without any optional kernels: %s.", package.name, toolkit.what)

    def _build_with(self, extension: Extension, switches: dict[str, str]) -> None:
        package, needs = extension.package, list[str]()
        toolkit = extension.toolkit if isinstance(extension.toolkit, Toolkit) else None
        cache = self._setting.locate_cache(self._setting.stamp, extension.toolkit, switches)
        while True:
            with make_large_scratch() as folder:
                settings = {
                    "exclude-dependencies": [load_host().name],
                    "constraint-dependencies": self._setting.pins,
                }
                self._installer.install_tools([*extension.requires, *needs], folder, settings)
                variables = self._make_variables(folder, self._installer.into, toolkit=toolkit)
                variables |= switches
                variables |= {"UV_CACHE_DIR": str(cache), "UV_NO_BUILD_ISOLATION": "1"}
                try:
                    return self._installer.build(package, variables, {})
                except ToolFailed as failure:
                    needs.append(self._find_need(package, failure, needs))

    def _make_extension(self, package: PipPackage, *, kernels: bool) -> Extension:
        check_host(package.name, self._setting)
        script = self._read_script(package)
        wanted = kernels or script.kernels
        toolkit = find_toolkit(package, self._setting, self._env.prefix) if wanted else None
        if kernels and isinstance(toolkit, MissingTool):
            toolkit = download_toolkit(toolkit, self._setting, self._installer.indexes)
        if kernels and isinstance(toolkit, MissingTool):
            raise make_compile_error([package.name], [*self._list_lacks(), toolkit])
        return Extension(package, (*script.requires, *self._setting.list_tools(package)), toolkit)

    def _read_script(self, package: PipPackage) -> BuildScript:
        """A git repository cannot be read here, so it is assumed to have kernels."""
        if not (file := get_chosen_file(package)):
            url = DirectReference.parse(package.direct).url
            if is_local(url):
                return _parse_script(parse_file_url(url))
            return BuildScript(kernels=True)
        note = locate_sdist_note(file.sha256)
        with suppress(OSError, msgspec.DecodeError):
            reader, script = msgspec.json.decode(note.read_bytes(), type=tuple[str, BuildScript])
            if reader == gpufix.__version__:
                return script
        indexes = self._installer.indexes
        listed = () if file.url else indexes.list_files(DEFAULT_SOURCE, "", package.name)
        url = next((other.url for other in listed if other.sha256 == file.sha256), file.url)
        with make_large_scratch() as folder:
            indexes.download(url, folder / "sdist", file.sha256)
            script = _parse_script(folder / "sdist")
        remember(note, msgspec.json.encode((gpufix.__version__, script)).decode())
        return script

    def _find_need(self, package: PipPackage, failure: ToolFailed, tried: list[str]) -> str:
        """One more build requirement to try. Raises if there is none."""
        if not has_failed_script(failure.stderr):
            raise failure
        if need := find_build_need(failure.stderr, tried):
            log.info("  Building %s again, with %s", package.name, need)
            return need
        lacks = self._list_lacks()
        remedy = " ".join(f"If it compiles, {lack.what}. {lack.remedy}" for lack in lacks)
        otherwise = "" if package.direct else "Use a release that has a wheel."
        gist = _summarise_build(package.name, read_reason(failure.stderr))
        raise BuildFailed(
            [package.name],
            f"{package.name} did not build: {gist}",
            remedy=f"Nothing was changed. {remedy or otherwise}".strip(),
        ) from failure

    def _list_lacks(self) -> list[MissingTool]:
        env = self._env
        return [*find_missing_compilers(env.prefix), *find_missing_headers(env.interpreter)]

    def _make_variables(self, *prefixes: Path, toolkit: Toolkit | None = None) -> dict[str, str]:
        """The variables of the activated environment, with the packages in `prefixes` first."""
        sites = [site for prefix in prefixes for site in list_sites(prefix)]
        everywhere = [*sites, *filter(None, [self._env.site_packages])] if sites else []
        own = [self._env.prefix] if prefixes or self._env.kind == "conda" else []
        paths = {
            "PATH": [p / name for p in (*prefixes, *own) for name in ("bin", "Scripts")],
            "PYTHONPATH": sites,
            # torch may be staged while its CUDA libraries are installed, or the reverse.
            "LD_LIBRARY_PATH": [lib for s in everywhere for lib in sorted(s.glob("nvidia/*/lib"))],
        }
        compilers = find_conda_compilers(self._env.prefix)
        variables = {name: path for name, path in compilers.items() if not os.getenv(name)}
        variables["PYTHONDONTWRITEBYTECODE"] = "1"  # A failed build must leave no file behind.
        # torch's headers include cuSPARSE's and cuBLAS's, which a toolkit of nvcc alone lacks.
        # The library wheels have them, and a compiler searches CPATH after the toolkit's -I.
        headers = [folder for s in everywhere for folder in sorted(s.glob("nvidia/*/include"))]
        # conda's toolkit keeps its headers where only nvcc looks, and g++ needs them too.
        headers += toolkit.home.glob("targets/*/include") if toolkit else ()
        if headers:
            own_headers = filter(None, [os.getenv("CPATH")])
            variables["CPATH"] = os.pathsep.join([*own_headers, *map(str, headers)])
        return variables | {
            name: os.pathsep.join([*map(str, first), *filter(None, [os.getenv(name)])])
            for name, first in paths.items()
            if first
        }


def _parse_script(source: Path) -> BuildScript:
    texts = read_texts(source)
    wanted = read_build_requirements(texts)
    requires = (str(r) for r in wanted if normalise_name(r.name) != load_host().name)
    return BuildScript(tuple(requires), load_host().kernels in texts.get("setup.py", ""))


def make_switches(package: PipPackage, toolkit: Toolkit) -> dict[str, str]:
    """Variables such as FORCE_CUDA. The user's own values win, except for the architectures."""
    known = find_known_sdist(package.name, package.version)
    words = spell_archs(toolkit)
    templates = load_host().variables | (known.variables if known else {})
    return {"CUDA_HOME": str(toolkit.home)} | {
        name: text.format(**words) if "{" in text else os.environ.get(name, text)
        for name, text in templates.items()
    }


def spell_archs(toolkit: Toolkit) -> dict[str, str]:
    majors = sorted({f"{arch.partition('.')[0]}0" for arch in toolkit.archs}, key=int)
    digits = (re.sub(r"\D", "", arch) for arch in toolkit.archs)
    return {
        "archs": ";".join(toolkit.archs),
        "majors": ";".join(majors),
        "digits": ";".join(digits),
    }


def _summarise_build(name: str, output: str) -> str:
    """Shorten a failed build's output to its first compiler errors, and save the rest in a log.

    The last lines are seldom the cause: they are setuptools' own traceback.
    """
    lines = [line.strip() for line in output.splitlines() if line.strip()]
    if len(lines) <= _SHORT:
        return output
    errors = list(dict.fromkeys(filter(_OF_A_COMPILER.search, lines)))[:_FIRST_ERRORS]
    own = [line for line in lines if not line.startswith("hint:")][-_LAST_LINES:]
    log = get_cache_dir() / "builds" / f"{name}.log"
    remember(log, output + "\n")
    where = [f"All of its output is in {log}"] if log.is_file() else []
    return "\n".join([lines[0], *(f"  {line[:300]}" for line in errors or own), *where])
