"""The `${NAME}` variables that pip allows in a requirements file, and conda in a channel.

Any of them may hold a secret. So `expand_variables` remembers each URL that it has filled in, and
`conceal_variables` puts the names back, also in the URLs of the files that such an index serves.
"""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import lru_cache
from urllib.parse import quote, urlsplit, urlunsplit

from gpufix.errors import InputError

VARIABLE = re.compile(r"\$\{(\w+)\}", re.ASCII)
_ADDRESS = re.compile(r"(?:(?:https?|ssh|git|s3|oci)://|(?<![^\s=@+])(?=\$\{))[^\s\"'`<>]+")
_LOGIN = re.compile(r"(?<=://)[^/\s]*@")
_TOO_LONG_FOR_CHANCE = 16
UV_LOGIN, POETRY_LOGIN = "UV_INDEX_", "POETRY_HTTP_BASIC_"
"""How the variables start that hold a named index's login. They are never percent-encoded."""

_filled_in: dict[str, None] = {}
"""The URLs with variables that this process has expanded, as they were written."""


def expand_variables(text: str, *, where: str = "") -> str:
    """`text` with the values of its variables. They are often secrets: never show the result."""
    if "${" not in text:
        return text

    def value(found: re.Match[str]) -> str:
        if not os.environ.get(found[1]):
            remedy = f"Set {found[1]} in the environment, or write its value in its place."
            raise InputError(f"the variable {found[0]} is not set", where=where, remedy=remedy)
        return os.environ[found[1]]

    def in_login(found: re.Match[str]) -> str:
        literal = found[1].startswith((UV_LOGIN, POETRY_LOGIN))
        return quote(value(found), safe="") if literal else escape_login(value(found))

    def login(found: re.Match[str]) -> str:
        return VARIABLE.sub(in_login, found[0])

    filled = VARIABLE.sub(value, _LOGIN.sub(login, text))
    for address in _ADDRESS.findall(text):
        if "${" in (address := _LOGIN.sub("", address)) and not _is_concealed(address):
            _filled_in[address] = None
    return re.sub(r"\S+/\.\./\S+", _resolve_steps_up, filled) if "}/../" in text else filled


def add_named_login(url: str, name: str, prefix: str) -> str:
    """`url` with the login variables of the index `name`, if any is set. For uv's "corp" that is
    https://${UV_INDEX_CORP_USERNAME}:${UV_INDEX_CORP_PASSWORD}@host/simple."""
    start = prefix + re.sub(r"[^A-Za-z0-9]", "_", name).upper()
    names = (f"{start}_USERNAME", f"{start}_PASSWORD")
    login = [f"${{{variable}}}" if os.environ.get(variable) else "" for variable in names]
    if not any(login):
        return url
    return re.sub(r"://([^/]*@)?", f"://{':'.join(login)}@", url, count=1)


def escape_login(login: str) -> str:
    """A user or password as a URL must have it. What is already percent-encoded stays."""
    return quote(re.sub(r"%(?![0-9A-Fa-f]{2})", "%25", login), safe="%:!$&()*+,;={}")


def conceal_variables(text: str) -> str:
    """`text` with `${NAME}` wherever one of its URLs holds a value from `expand_variables`."""
    if not _filled_in or "://" not in text:
        return text
    values = tuple((name, os.environ.get(name, "")) for name in _list_names())
    rules = _compile_rules(tuple(_filled_in), values)

    def conceal(found: re.Match[str]) -> str:
        url = found[0]
        for pattern, replacement in rules:
            url = pattern.sub(replacement, url)
        return url

    return _ADDRESS.sub(conceal, text)


def add_braces(text: str) -> str:
    """conda and pipenv also take `$NAME`, if it is set. This writes it as `${NAME}`."""
    bare = r"(?<![^\s:/=\"'])\$([A-Za-z_]\w*)"
    return re.sub(bare, lambda found: f"${{{found[1]}}}" if os.getenv(found[1]) else found[0], text)


def _list_names() -> list[str]:
    return sorted(set(VARIABLE.findall(" ".join(tuple(_filled_in)))))


def _is_concealed(address: str) -> bool:
    """Whether `conceal_variables` already restores `address`, as for a known index's file."""
    return conceal_variables(_fill_in(address, os.environ)) == address


def _fill_in(address: str, values: Mapping[str, str]) -> str:
    return _LOGIN.sub("", VARIABLE.sub(lambda found: values.get(found[1], ""), address))


@lru_cache(maxsize=4)
def _compile_rules(
    addresses: tuple[str, ...], pairs: tuple[tuple[str, str], ...]
) -> list[tuple[re.Pattern[str], str]]:
    """Patterns and their replacements: for the starts of `addresses`, then for the bare values."""
    values, starts, bare = dict(pairs), dict[str, str](), dict[str, str]()
    for address in addresses:
        url = _fill_in(address, values)
        if not (_ADDRESS.match(url) and all(map(values.get, VARIABLE.findall(address)))):
            continue
        for found in VARIABLE.finditer(address):
            value = values[found[1]]
            if "://" in value:
                starts.update(_list_parents(_fill_in(found[0], values), found[0]))
                continue
            start = address[: found.end()] + re.split(r"[/?&#@]", address[found.end() :])[0]
            starts[_fill_in(start, values)] = start
            forms = "|".join(map(re.escape, (value, quote(value), quote(value, safe=""))))
            if len(value) >= _TOO_LONG_FOR_CHANCE:
                bare[forms] = found[0]
            elif len(value) >= 6:
                host = re.escape(re.split("[/:?]", url.partition("://")[2])[0])
                bare[rf"(?P<before>://{host}\b.*?[/=])(?:{forms})(?![\w.%+-])"] = found[0]
    by_length = sorted(starts, key=len, reverse=True)
    rules = {rf"^{re.escape(start)}(?![\w%+-]|\.\w)": starts[start] for start in by_length} | bare
    return [
        (re.compile(pattern), r"\g<before>" * ("?P<" in pattern) + name.replace("\\", r"\\"))
        for pattern, name in rules.items()
    ]


def _list_parents(url: str, name: str) -> Iterator[tuple[str, str]]:
    """For a variable that is a whole URL. Any of its folders may be a token, and the files of
    https://host/TOKEN/simple lie in https://host/TOKEN/files, which is ${INDEX}/../files."""
    yield url.rstrip("/"), name
    url = url.partition("?")[0].rstrip("/")
    while url.count("/") > 3:
        url, name = url.rpartition("/")[0], f"{name}/.."
        yield url, name


def _resolve_steps_up(found: re.Match[str]) -> str:
    with suppress(ValueError):
        start, _, rest = found[0].partition("/../")
        parts = urlsplit(start)
        folders = parts.path.rstrip("/").split("/")[:-1]
        while rest.startswith("../"):
            folders, rest = folders[:-1], rest[3:]
        return urlunsplit((*parts[:2], "/".join([*folders, rest]), "", ""))
    return found[0]


@contextmanager
def set_variables(values: Mapping[str, str]) -> Iterator[None]:
    """Set them for the block, and so for the tools that are run in it."""
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            os.environ.pop(name, None)
        os.environ.update(before)
