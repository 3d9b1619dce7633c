"""The package families that gpufix knows, from `knowledge/packages/*.toml`."""

from functools import cache
from typing import Literal

from msgspec import field

from gpufix.catalog.builds import Role
from gpufix.catalog.files import CatalogRecord, read_entries
from gpufix.versions import admits


class WrittenVersion(CatalogRecord, frozen=True, kw_only=True):
    """A version that is written in one of a wheel's text files."""

    file: str
    """A glob on the file's path in the wheel."""
    pattern: str
    """A regular expression. Its groups, joined by dots, are the version."""


class ExportsRecipe(CatalogRecord, frozen=True, kw_only=True):
    """How `learn` records the symbols that a host offers to its extensions."""

    libraries: str
    """A regular expression for the names of the files that extensions link."""
    stable: str
    """A regular expression for the start of the symbols that work alike in all later releases."""
    versions: str = ""
    """The releases (a specifier) that are recorded."""


class MeasureRecipe(CatalogRecord, frozen=True, kw_only=True):
    """How `learn` reads a family's wheels. Bundled cuDNN and cuBLAS are found without it."""

    core: tuple[str, ...] = ()
    """Globs on the names of the files that hold its general kernels or link CUDA for it.
    One with a slash is on the whole path."""
    core_on: dict[str, str] = field(default_factory=dict)
    """Globs for more kernels, each with the compute capabilities (a specifier) on which the package
    cannot do without them."""
    per_cuda: str = ""
    """For a wheel with a core file for each CUDA: a pattern on their names, whose two groups are
    the CUDA's major and minor. It picks among the files of one CUDA by the GPU."""
    host_in_name: str = ""
    """A pattern on its index and local tag. Its group is the minor release of the host that it is
    built for, which its metadata does not say."""
    older_core: tuple[str, ...] = ()
    """Globs to try for an older wheel, in which `core` matches nothing."""
    loads: tuple[str, ...] = ()
    """The stems of the libraries that it may open at run time in place of linking them."""
    static: tuple[Role, ...] = ()
    """The libraries that it always uses. If it neither needs nor bundles one, that is linked in."""
    cuda: tuple[WrittenVersion, ...] = ()
    """Where its files state its CUDA; the first match wins. Else the compiler's stamp is used."""
    cudnn: tuple[WrittenVersion, ...] = ()
    cudnn_by_release: dict[str, str] = field(default_factory=dict)
    """For releases (a specifier) whose files do not tell their cuDNN, the documented one."""
    cuda_in_version: int = 0
    """How many leading parts of its own version are those of its CUDA."""
    no_cuda: bool = False
    """It serves any CUDA, and the libraries inside it are for its own use."""
    abi_symbols: str = ""
    """The prefix of the C++ symbols that show its ABI, and that of its extensions."""
    exports: ExportsRecipe | None = None
    skipped_extras: str = ""
    """A regular expression for extras that are not recorded: those for other makers' GPUs."""
    versions: str = ""
    """The releases (a specifier) that `learn --all` measures."""
    latest_patch: bool = False
    """`learn --all` measures only the last release of each minor version."""


class Package(CatalogRecord, frozen=True, kw_only=True):
    name: str
    kind: Literal["framework", "extension", "library", "carrier"]
    """A framework or extension runs on the GPU and must be a CUDA build. A library (cuDNN,
    cudatoolkit, triton) follows whatever needs it: a pin on one only names a build. A carrier
    (faster-whisper, jax) has no GPU code and matters for what it requires."""
    cite: str
    rank: int = 50
    """If two packages prefer different builds, the one with the lower rank wins."""
    conda_names: tuple[str, ...] = ()
    """Other names that conda channels give it, such as "pytorch"."""
    replaces: tuple[str, ...] = ()
    """Packages that write the same files and whose requirements this one meets."""
    owns: str = ""
    """The folder in site-packages that packages with the same value would both write."""
    extends: str = ""
    """The package that it is built for, and whose CUDA it must share."""
    same_cuda_major: str | None = None
    """The versions (a specifier) that need only their host's CUDA major, not its minor."""
    cpu_versions: str | None = None
    """The versions (a specifier) that have no CUDA build anywhere and need none."""
    cudnn_floor: bool = False
    """It refuses a cuDNN whose minor is older than the one that it was built against."""
    preloads: bool = True
    """It finds the libraries of NVIDIA's wheels by itself. If not, `apply` makes them reachable."""
    preloading_versions: str = ""
    """The versions (a specifier) that find those libraries although `preloads` is false."""
    sdist: bool = False
    """The default index has it as source only, which is compiled if no maker's wheel fits."""
    dead_extras: dict[str, str] = field(default_factory=dict)
    """Extras that cannot be installed, each with the versions (a specifier) where that is so."""
    floors_by_python: tuple[str, ...] = ()
    """Dependencies whose lower bound varies with the wheel's Python, as numpy's often does."""
    modules: tuple[str, ...] = ()
    """What a program imports to use it."""
    measuring: MeasureRecipe = MeasureRecipe()

    @property
    def runs_on_gpu(self) -> bool:
        return self.kind in ("framework", "extension")

    def can_find_library_wheels(self, version: str) -> bool:
        some = self.preloading_versions
        return self.preloads or (bool(some) and admits(some, version))


@cache
def packages() -> dict[str, Package]:
    return {package.name: package for package in read_entries("packages", "package", Package)}


def runs_on_gpu(name: str) -> bool:
    return name in packages() and packages()[name].runs_on_gpu


def is_library(name: str) -> bool:
    return name in packages() and packages()[name].kind == "library"


def find_rivals(name: str) -> set[str]:
    """The packages that write the same files, as onnxruntime does for onnxruntime-gpu."""
    own = packages().get(name)
    same = {p.name for p in packages().values() if own and own.owns and p.owns == own.owns}
    replacing = {p.name for p in packages().values() if name in p.replaces}
    return {*same, *replacing, *(own.replaces if own else ())} - {name}


@cache
def translate_conda_name(conda_name: str) -> str:
    """The name that a conda package has in the knowledge base: "pytorch" is "torch"."""
    return next((p.name for p in packages().values() if conda_name in p.conda_names), conda_name)


def needs_hook(name: str, version: str | None = None) -> bool:
    """Whether it cannot find the library wheels. Without `version`, whether any release cannot."""
    package = packages().get(name)
    if package is None or package.preloads:
        return False
    return not (version and package.can_find_library_wheels(version))
