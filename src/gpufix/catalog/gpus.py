"""Turns the name of a GPU into its compute capability, and knows the Jetson modules.

A name is read as a model ("2080ti", "a100") and a set of series words ("geforce", "rtx"). The model
has to match an entry of `knowledge/gpus.toml` exactly; the words only narrow the entries.

A Jetson's driver is a part of JetPack (`knowledge/jetson.toml`) and cannot be installed alone.
"""

import re
from collections.abc import Iterable, Iterator
from functools import cache

from gpufix.catalog.cuda import load_capabilities, load_generations
from gpufix.catalog.files import CatalogRecord, read_knowledge
from gpufix.errors import InputError
from gpufix.target import Gpu
from gpufix.versions import parse_numbers

_LONGEST_NAME = 200
_MOST_SUGGESTIONS = 6
_CAPABILITY = r"(?:(?:sm|compute|cc|compute.capability)[ _-]*)?(\d\d?)[._]?(\d)[af]?(?:\+ptx)?"
_CUT_OFF = ("...", "\N{HORIZONTAL ELLIPSIS}")
# What surrounds a name in the output of nvidia-smi, lspci and cloud consoles.
_DECORATION = r"""(?x)
    ^gpu\ \d+: | \(uuid.* | ^.*\[ | \].* | \((?:r|tm)\)
  | ^(?:gpu\ )?\d+\ ?[x\u00d7*] | (?<!tegra)\ [x\u00d7*]\ ?\d+$ | :\d+$  # counts: 8x A100, a100:4
  | \bmig\b.* | \(\d+-core.*
  | ,\ (?:\d+\ mib|\d{3}\.\d).*                          # further columns of --query-gpu
  | (?<![a-z\d])\d{1,3}\ ?gi?b\b | (?<=[ -])\d{1,3}g\b  # memory
  | (?<=\d\d)[ -](?:16|32|40|80)$
  | sxm\d? | nvl\d*\b | hbm\d?e? | gddr\dx? | pci-e | max-?q | \bv2\b | \brev\.?\ \w\b
  | (?<=\d)-pg\d+-\d+ | (?<=gb)-[hn]$                   # board numbers
"""
# A virtual GPU is named after its board and its share: A40-48Q, A100D-1-10CME, T4-1B4, A10G-24.
_SHARE = r"(?:-\d)?-(?:\d{1,3}[abcq](?:4|me|gfx)?|\d\d?)$"
# The letters that such a name adds for a variant of the board: V100DX, H100XM, RTX6000P.
_BOARD_VARIANT = r"(?<=\d)(?:dx?|x[lms]?|[clp])$"
FROM_JETPACK = "A Jetson's driver comes with JetPack."
RESTORE_JETPACK = f"{FROM_JETPACK} Reboot, and if that does not help, flash JetPack again."
FOR_ITS_JETPACK = f"{FROM_JETPACK} Use builds that were made for the installed JetPack"


class _JetPack(CatalogRecord, frozen=True, kw_only=True):
    release: str
    cuda: str
    capabilities: tuple[str, ...]
    """The compute capabilities of the Jetson modules that this release supports."""
    cite: str


class _Jetsons(CatalogRecord, frozen=True, kw_only=True):
    cite: str
    capabilities: tuple[str, ...]
    """The compute capabilities that only Jetson (Tegra) chips have."""
    jetpack: tuple[_JetPack, ...]
    """Oldest first."""


class _File(CatalogRecord, frozen=True, kw_only=True):
    cite: dict[str, str]
    arm_only: str
    series: str
    ignored: str
    tolerated: dict[str, str]
    jetson: dict[str, str]
    models: dict[str, dict[str, str]]


def find_gpu(text: str) -> Gpu:
    """The GPU with this name or capability. An unknown or ambiguous one raises InputError."""
    found = list_gpus_named(text)
    if not found:
        raise _make_unknown_error(text)
    if len({gpu.compute_capability for gpu in found}) > 1:
        raise InputError(
            f'"{text.strip()}" can mean GPUs that need different builds: {_describe_gpus(found)}.',
            remedy="Give the full name or the compute capability, such as --gpu "
            f"{found[0].compute_capability}. `gpufix detect` on that machine shows both.",
        )
    if len(found) > 1 and text.strip().endswith(_CUT_OFF):
        return Gpu(text.strip(), found[0].compute_capability)
    return min(found, key=lambda gpu: len(gpu.name))


def list_gpus_named(text: str) -> list[Gpu]:
    """Every GPU that `text` can mean, oldest first. The name may be cut off ("RTX 208...")."""
    if len(text) > _LONGEST_NAME:
        return []
    text = " ".join(text.lower().split()).strip("\"' ")
    if capability := _parse_capability(text):
        return [_make_generic_gpu(capability)] if capability in load_capabilities() else []
    if generation := [c for c in load_capabilities() if _get_generation(c).lower() == text]:
        return [_make_generic_gpu(capability) for capability in generation]
    if text.endswith(_CUT_OFF):
        return _complete_name(text.rstrip("".join(_CUT_OFF)))
    return _match_name(text)


@cache
def load_gpus() -> tuple[Gpu, ...]:
    return tuple(
        Gpu(f"{series} {model.strip()}".strip(), capability)
        for capability, lines in _load_file().models.items()
        for series, models in lines.items()
        for model in models.split(",")
    )


def is_arm_only(gpu: Gpu) -> bool:
    return bool(re.search(_load_file().arm_only, f"{gpu.name} {gpu.compute_capability}"))


def find_jetson_gpu(chip: str) -> Gpu | None:
    """The GPU in a Jetson's chip, such as "tegra234"."""
    name = _load_file().jetson.get(chip)
    return find_gpu(name) if name else None


@cache
def _load_file() -> _File:
    return read_knowledge("gpus.toml", _File)


def _parse_capability(text: str) -> str | None:
    found = re.fullmatch(_CAPABILITY, text)
    # Three bare digits are a model: "580" is a GTX 580.
    if not found or re.fullmatch(r"\d{3}[af]?", text):
        return None
    return f"{int(found[1])}.{found[2]}"


def _get_generation(capability: str) -> str:
    return load_capabilities()[capability].generation


def _make_generic_gpu(capability: str) -> Gpu:
    return Gpu(f"{_get_generation(capability)} GPU", capability)


def _match_name(text: str, *, virtual: bool = False) -> list[Gpu]:
    typed_model, typed = _parse_typed_name(text)
    laptop = bool(re.search("laptop|mobile|notebook", text))
    for model in _list_spellings(typed_model, laptop=laptop, virtual=virtual):
        entries = _list_entries(model)
        found = (
            [gpu for gpu, words in entries if words == typed]
            or [gpu for gpu, words in entries if words >= typed]
            or [gpu for gpu, words in entries if words | _list_tolerated_words(gpu) >= typed]
        )
        if found:
            return found
    board = re.sub(_SHARE, "", text)
    return _match_name(board, virtual=True) if board != text and not virtual else []


def _list_spellings(model: str, *, laptop: bool, virtual: bool) -> Iterator[str]:
    """The models that a typed one may stand for, the likeliest first."""
    if laptop:
        yield model + "m"
    yield model
    if virtual:
        yield re.sub(_BOARD_VARIANT, "", model)
    if model.endswith("s"):
        yield model + "uper"
    if re.fullmatch(r"[1-9]\d[5-9]0(ti)?m", model):
        yield model[:-1]


def _list_entries(model: str) -> list[tuple[Gpu, frozenset[str]]]:
    # Reading only the names that hold the model's first digits keeps a look-up short.
    digits = "".join(filter(str.isdigit, model))[:2]
    near = (gpu for gpu in load_gpus() if digits in gpu.name)
    names = ((gpu, _split(gpu.name.lower())) for gpu in near)
    return [(gpu, words) for gpu, (own_model, words) in names if own_model == model]


def _list_tolerated_words(gpu: Gpu) -> set[str]:
    tolerated = _load_file().tolerated
    fitting = (words for start, words in tolerated.items() if re.match(start, gpu.name))
    return {*" ".join(fitting).split(), _get_generation(gpu.compute_capability).lower()}


def _parse_typed_name(text: str) -> tuple[str, frozenset[str]]:
    bare = re.sub(_DECORATION, " ", text.replace("_", " "))
    ignored = set(_load_file().ignored.split())
    return _split(" ".join(w for w in re.findall(r"[^\W\d]+|\d+", bare) if w not in ignored))


def _split(text: str) -> tuple[str, frozenset[str]]:
    """The model and the series words: "geforce rtx 2080 ti" gives "2080ti" and {geforce, rtx}."""
    text, series = text.replace("nvidia", ""), _compile_series()
    return _squash(series.sub("", text)), frozenset(series.findall(text))


@cache
def _compile_series() -> re.Pattern[str]:
    words = [*_load_file().series.split(), *map(str.lower, load_generations())]
    return re.compile("|".join(sorted(words, key=len, reverse=True)))


def _squash(text: str) -> str:
    return re.sub(r"\W", "", text.lower())


def _complete_name(start: str) -> list[Gpu]:
    """The GPUs that a cut-off name can mean: "rtx 208" gives the RTX 2080 and the 2080 Ti."""
    prefix = _squash(start.replace("nvidia", ""))
    longer = [
        gpu
        for gpu in load_gpus()
        if prefix and any(_squash(tail).startswith(prefix) for tail in _list_tails(gpu.name))
    ]
    return longer or _match_name(start) or _match_name(re.sub(r"[ -][a-z]*\d*$", "", start))


def _list_tails(name: str) -> list[str]:
    """ "Tesla K80" gives "Tesla K80" and "K80": people leave out "GeForce" and "Tesla"."""
    words = name.split()
    return [" ".join(words[first:]) for first in range(len(words))]


def _make_unknown_error(text: str) -> InputError:
    text = text.strip()[:_LONGEST_NAME]
    if _parse_capability(text.lower()):
        return InputError(
            f"No known GPU has compute capability {text}.",
            remedy=f"The known ones are {', '.join(load_capabilities())}. A GPU's name works too.",
        )
    similar = _find_similar(text.lower())
    return InputError(
        f'"{text}" is not an NVIDIA GPU that gpufix knows.',
        remedy=(f"Similar names: {_describe_gpus(similar)}.\n" if similar else "")
        + 'Name one GPU with each --gpu, in quotes as in --gpu "RTX 3090", or give its compute '
        "capability, as in --gpu 8.6.",
    )


def _find_similar(text: str) -> list[Gpu]:
    from difflib import SequenceMatcher

    typed = _squash(re.sub("nvidia|geforce", "", text))
    scores = {
        gpu: max(SequenceMatcher(None, typed, _squash(t)).ratio() for t in _list_tails(gpu.name))
        for gpu in reversed(load_gpus())
    }
    close = (gpu for gpu, score in scores.items() if score > 0.65)
    return sorted(close, key=lambda gpu: -scores[gpu])[:_MOST_SUGGESTIONS]


def _describe_gpus(gpus: Iterable[Gpu]) -> str:
    names = [f"{gpu.name} ({gpu.compute_capability})" for gpu in gpus]
    if len(names) > _MOST_SUGGESTIONS:
        return f"{names[0]}, {names[-1]} and {len(names) - 2} more"
    return ", ".join(names)


@cache
def _load_jetsons() -> _Jetsons:
    return read_knowledge("jetson.toml", _Jetsons)


def is_jetson(gpu: Gpu) -> bool:
    return gpu.compute_capability in _load_jetsons().capabilities


def advise_jetpack(gpu: Gpu, cuda: str) -> str:
    """What to do when the driver of the Jetson `gpu` is too old for a build with `cuda`."""
    for jetpack in _load_jetsons().jetpack:
        is_new_enough = parse_numbers(jetpack.cuda) >= parse_numbers(cuda)
        if is_new_enough and gpu.compute_capability in jetpack.capabilities:
            return f"{FOR_ITS_JETPACK}, or flash JetPack {jetpack.release} (CUDA {jetpack.cuda})."
    return f"{FOR_ITS_JETPACK}: gpufix knows no JetPack with CUDA {cuda} for this module."
