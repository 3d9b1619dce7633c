"""Symptoms, from `knowledge/symptoms/*.toml`: error messages and the causes behind them.

A phrase is text as a program prints it; letter case and white space do not count. In it, `*`
stands for a name or a number, `...` for a longer stretch, and `^` and `$` for the ends of a line.
"""

import re
from functools import cache
from typing import Literal

from msgspec import field

from gpufix.catalog.files import CatalogRecord, read_knowledge, read_knowledge_folder
from gpufix.catalog.packages import is_library, packages
from gpufix.catalog.rules import ApiBreak, load_api_breaks
from gpufix.findings import Cause
from gpufix.system.shell import quote_word
from gpufix.target import Platform

Kind = Literal[
    "decisive", "specific", "vague", "secondary", "warning", "harmless", "wording", "mention"
]


class Condition(CatalogRecord, frozen=True, kw_only=True):
    """A test on a text. It holds if every field that is set is known to be true."""

    phrases: tuple[str, ...] = ()
    """The text has one of these."""
    platform: Platform | None = None
    capability: str = ""
    """Some GPU's compute capability is within this specifier."""
    generations: int = 0
    """The GPUs are of at least this many generations."""
    driver: str = ""
    """The driver's branch is within this specifier."""
    cuda: str = ""
    """The CUDA that the first framework is most likely built with is within this specifier."""
    packages: dict[str, str] = field(default_factory=dict)
    """Each of these is present, in a version within its specifier."""


class Case(Condition, frozen=True, kw_only=True):
    """Circumstances in which a message means something else."""

    causes: dict[Cause, int]
    says: str
    step: str = ""

    def __post_init__(self) -> None:
        _check_weights(self.causes)


class Symptom(CatalogRecord, frozen=True, kw_only=True):
    phrases: tuple[str, ...]
    kind: Kind = "specific"
    """`decisive` has one possible cause, and `vague` has many. `secondary` often follows another
    error. A `warning` seldom stops the program, and a `harmless` message also appears where all
    is well. `wording` and the weaker `mention` are the guesses of `Wordings`."""
    causes: dict[Cause, int]
    """Rough percentages that add up to 100, the likeliest first."""
    says: str
    """What it means if the first cause is right."""
    step: str = ""
    """The next step for the first cause, where there is a better one than the cause's own."""
    compiles: bool = False
    """It comes from a compiler, which has to know the GPU's very capability."""
    hides: bool = False
    """Its line looks like a real error and is none, so no other phrase is sought in it."""
    case: tuple[Case, ...] = ()
    """The first that holds replaces `causes`, `says` and `step`."""
    cite: str = ""
    """What prints it. Only a wording has no source."""
    cures: tuple[str, ...] = ()
    """Any one of these requirements ends it. It then outranks other symptoms of its lines."""

    def __post_init__(self) -> None:
        _check_weights(self.causes)


def _check_weights(causes: dict[Cause, int]) -> None:
    weights = list(causes.values())
    if sum(weights) != 100 or weights != sorted(weights, reverse=True):
        raise ValueError("`causes` must add up to 100, with the largest first")


class Cure(CatalogRecord, frozen=True, kw_only=True):
    """Messages that another release ends, from `knowledge/cures/*.toml`."""

    phrases: tuple[str, ...]
    says: str
    install: tuple[str, ...]
    """Any one of these requirements will do. The name `python` stands for Python itself."""
    first: str = ""
    """What to do before that."""
    otherwise: str = ""
    """What to do in place of that."""
    is_sure: bool = True
    """If not, a slip in new code gives the same message."""
    cite: str


class Statement(Cure, frozen=True, kw_only=True):
    """A message that holds the version for its cure. Its `phrases` are cues, in lower case."""

    pattern: str
    """A regular expression for a line. Its named groups fill the braces of `says` and `install`."""
    kind: Kind = "specific"


class Clue(Condition, frozen=True, kw_only=True):
    """Context that is no error, and makes some causes more or less likely."""

    factors: dict[Cause, float]
    says: str


class StepCase(Condition, frozen=True, kw_only=True):
    """Circumstances in which a cause has a more exact next step."""

    step: str


class Advice(CatalogRecord, frozen=True, kw_only=True):
    says: str
    step: str
    cured_by: Literal["stack", "machine", "program"]
    """What has to change: the installed builds, something else on the machine, or the program."""
    test: str = ""
    """For a cause that no install cures: how to tell that it is not the cause after all."""
    case: tuple[StepCase, ...] = ()
    """The first that holds replaces `step`."""


class Aside(Condition, frozen=True, kw_only=True):
    """An error that is not about the GPU. It is reported apart from the findings."""

    says: str
    step: str


class ExplainTables(CatalogRecord, frozen=True, kw_only=True):
    causes: dict[Cause, Advice]
    aliases: dict[str, str]
    """What reports call a package, and its name."""
    runtimes: tuple[str, ...]
    """The packages whose version is the environment's CUDA, the most trustworthy first."""
    judged_libraries: tuple[str, ...]
    """The library packages whose version can decide a cause."""
    built_with: dict[str, str]
    """For a package, a regular expression on lower-case text. Its group is the build's CUDA."""
    cues: tuple[str, ...]
    """Parts of words, in lower case, that mark lines to read in the middle of a long log."""
    subjects: tuple[str, ...]
    """Parts of words, in lower case, one of which a line needs to be searched for a wording."""
    classes: dict[str, dict[str, str]]
    """For a package, regular expressions for the names of classes that derive from one of its."""
    pythons: dict[str, tuple[str, ...]]
    """The Pythons that have these modules and names, where others lack them."""
    syntax: dict[str, str]
    """Regular expressions for a line of code, and the Pythons that read it. The first counts."""
    compiled_parts: str
    """A regular expression for the names that packages give their compiled modules."""
    statement: tuple[Statement, ...]
    terms: dict[str, str]
    """The parts that the regular expressions of demands name with `@`."""
    installer_demands: dict[str, str]
    """Regular expressions for an installer's report of a broken requirement, with the groups
    `asker`, `name` and `bound`. The value makes a specifier of the bound."""
    demands: dict[str, str]
    """The same, without `asker`, for an exception that says what it needs. The first match counts.
    Without a `bound`, the value is "upgrade", or empty for a package that is absent."""
    clue: tuple[Clue, ...]
    aside: tuple[Aside, ...]


class Wordings(CatalogRecord, frozen=True, kw_only=True):
    """How people and programs tend to word each kind of failure, for messages that no symptom has.

    Their phrases are regular expressions over whole words. A line is put in lower case and split
    at punctuation and inside camelCase; "can't", "cannot" and "unable to" become "can not", and
    "12.1" becomes "12p1". `~` stands for a few words, `...` for many, and `<name>` for a term.

    In a text that names a GPU or a GPU package, a Python exception is preceded by where it was
    raised: `@package` for an installed package, `@script` for any other file, or `@unknown`.
    """

    terms: dict[str, str]
    benign: tuple[str, ...]
    """A line with one of these tells of no failure."""
    wording: tuple[Symptom, ...]
    """A line counts for the first that it has."""


class _File(CatalogRecord, frozen=True, kw_only=True):
    title: str
    symptom: tuple[Symptom, ...]


class _CureFile(CatalogRecord, frozen=True, kw_only=True):
    title: str
    cure: tuple[Cure, ...]


@cache
def load_symptoms_by_title() -> dict[str, tuple[Symptom, ...]]:
    listed = {file.title: file.symptom for file in read_knowledge_folder("symptoms", _File)}
    cures = {file.title: file.cure for file in read_knowledge_folder("cures", _CureFile)}
    breaks = tuple(_convert_break(known) for known in load_api_breaks() if known.phrases)
    cures = {"Releases that broke older code": breaks} | cures
    return listed | {title: tuple(map(describe_cure, group)) for title, group in cures.items()}


def _convert_break(known: ApiBreak) -> Cure:
    name = known.packages[0]
    return Cure(
        phrases=known.phrases,
        says=f"{name} {known.version} {known.summary}.",
        install=(f"{name}<{known.version}",),
        otherwise=known.fix,
        cite=known.cite,
    )


def describe_cure(cure: Cure) -> Symptom:
    step = ", or else ".join(map(_word_install, cure.install))
    step = f"{cure.first} {step[0].upper()}{step[1:]}.".lstrip()
    if cure.otherwise:
        step += f" Or else {cure.otherwise[0].lower()}{cure.otherwise[1:]}"
    sure: dict[Cause, int] = {"package-mismatch": 100}
    unsure: dict[Cause, int] = {"package-mismatch": 60, "user-code": 40}
    return Symptom(
        phrases=cure.phrases,
        causes=sure if cure.is_sure else unsure,
        says=cure.says,
        step=step,
        cite=cure.cite,
        cures=cure.install,
    )


def _word_install(requirement: str) -> str:
    if not (python := re.fullmatch(r"python(<=|>=|==)([\d.]+)", requirement)):
        return f"install {quote_word(requirement)}"
    return f"use Python {python[2]}" + {"<=": " or older", ">=": " or newer", "==": ""}[python[1]]


def load_symptoms() -> list[Symptom]:
    return [symptom for group in load_symptoms_by_title().values() for symptom in group]


@cache
def load_explain_tables() -> ExplainTables:
    return read_knowledge("explaining.toml", ExplainTables)


def is_judged(name: str) -> bool:
    judged = load_explain_tables().judged_libraries
    return name in packages() and (not is_library(name) or name in judged)


@cache
def load_wordings() -> Wordings:
    return read_knowledge("wordings.toml", Wordings)


@cache
def list_phrases() -> tuple[str, ...]:
    symptoms, tables = load_symptoms(), load_explain_tables()
    cases = [case for symptom in symptoms for case in symptom.case]
    steps = [case for advice in tables.causes.values() for case in advice.case]
    holders: list[Symptom | Condition] = [*symptoms, *cases, *steps, *tables.clue, *tables.aside]
    return tuple(dict.fromkeys(phrase for holder in holders for phrase in holder.phrases))
