"""The passwords and tokens that a project gives in its URLs. A lock's URLs have none of them."""

import os
import re
import shutil
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from urllib.parse import urlsplit

from gpufix.errors import InputError
from gpufix.indexes.addresses import strip_login
from gpufix.system.redaction import escape_logins, strip_credentials, strip_tokens
from gpufix.system.variables import VARIABLE, add_braces, expand_variables

_URL = re.compile(r"(?:https?://|(?<![^\s\"'=@])\$\{\w+\})[^\s\"'#]*?(?=::|[,\]]*(?:[\s\"'#]|$))")
REFUSAL = re.compile(r"(?i)(?:HTTP|status|error|code)\W{1,3}40[13]\b|Unauthorized|read Username")
"""How uv, git and conda's tools say that a server wants a login. They report in prose only."""
_COMMENT = re.compile(r"(?m)(?:^|\s)#.*")
_BEFORE_PATH = re.compile(r"\w+://[^/]*@")


class Logins:
    """Its URLs hold credentials: never show them."""

    def __init__(self, texts: Iterable[str] = ()) -> None:
        self.urls: list[str] = []
        """Where two suit a request equally well, the first is used."""
        self.unset: dict[str, None] = {}
        """The variables that a login needs and that have no value."""
        self.add(texts)

    def add(self, texts: Iterable[str]) -> None:
        """Take the URLs with credentials from `texts`, which are lines or whole files."""
        for written in (url for text in texts for url in find_secret_urls(text)):
            try:
                url = escape_logins(expand_variables(written))
                known = url in self.urls or not urlsplit(url).hostname or urlsplit(url).port == 0
            except InputError:
                self.unset |= {n: None for n in VARIABLE.findall(written) if not os.getenv(n)}
            except ValueError:
                continue
            else:
                self.urls += [] if known or strip_credentials(url) == url else [url]

    def find_login(self, url: str) -> str | None:
        """The known URL whose user and password go with a request for `url`."""
        logins = [known for known in self.urls if known != strip_login(known)]
        with suppress(ValueError):  # Whoever requests a malformed URL will say so.
            return choose_login(url, logins)
        return None

    def with_login(self, url: str) -> str:
        login = _BEFORE_PATH.match(self.find_login(url) or "")
        return login[0] + url.partition("://")[2] if login and url == strip_login(url) else url

    def with_token(self, url: str) -> str:
        """A lock's URL with its variables, and with the token that its path or query had."""
        url = expand_variables(url)
        for secret in sorted(map(strip_login, self.urls), key=len, reverse=True):
            # An index keeps its files beside its pages.
            secret = secret.rstrip("/").removesuffix("/simple")
            public = strip_tokens(secret)
            if public != secret and re.match(rf"{re.escape(public)}($|[/#])", url):
                return url if url.startswith(secret) else secret + url.removeprefix(public)
        return url

    def fill_credentials(self, text: str) -> str:
        """`text` with the credentials of each of its URLs, for a tool that stores none."""
        return _URL.sub(lambda url: self.with_login(self.with_token(url[0])), text)

    def list_indexes(self) -> tuple[str, ...]:
        """The known URLs that end in /simple. A source build may need them for its tools."""
        return tuple(url for url in self.urls if url.rstrip("/").endswith("simple"))

    def has_token(self, url: str) -> bool:
        """Whether a tool that is given `url` in full would keep a secret in its cache."""
        return holds_token(url) or self.with_token(url) != url

    def choose_uv_cache(self, texts: Iterable[str]) -> dict[str, str]:
        """uv stores each URL that it requests, less its login. So where `texts` have a token, it
        gets a cache that goes when the run ends."""
        secret = any(holds_token(word) for text in texts for word in text.split())
        return {"UV_CACHE_DIR": self._passing_cache} if secret else {}

    @cached_property
    def _passing_cache(self) -> str:
        folder = tempfile.mkdtemp(prefix="gpufix-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        return folder

    def advise(self, url: str) -> str:
        """What to do when the server of `url` has refused a request."""
        with suppress(InputError):
            url = expand_variables(url)
        host = re.split(r"[/:?]", strip_login(url).partition("://")[2])[0]
        if self.find_login(url):
            first = "The login in the URL was refused. Correct it, or take it out and"
        elif self.unset:
            first = f"Set {' and '.join(self.unset)} in the environment, or"
        else:
            first = "A lock holds no login. Put back the file that it was resolved from, or"
        return f"{first} add `machine {host} login USER password PASSWORD` to ~/.netrc."


def find_secret_urls(text: str) -> Iterator[str]:
    """The URLs that may hold credentials, as written. A bare ${INDEX} counts as one."""
    for line in _COMMENT.sub("", text).splitlines():
        if re.search(r"[@$?]|/t/", line):
            yield from _URL.findall(add_braces(escape_logins(line)))


def holds_token(text: str) -> bool:
    """Whether the URL `text` has a secret or a variable outside its login."""
    url = re.sub(r"(?<=://)[^/]*@", "", text)
    return "${" in url or strip_credentials(url) != url


def choose_login(url: str, logins: Iterable[str]) -> str | None:
    """Of the logins for this host, the one whose path has the most in common with `url`."""
    steps = urlsplit(url).path.split("/")

    def shared(login: str) -> int:
        own = urlsplit(login).path.split("/")
        return sum(own[:length] == steps[:length] for length in range(len(own) + 1))

    return max((u for u in logins if _get_origin(u) == _get_origin(url)), key=shared, default=None)


def _get_origin(url: str) -> tuple[str, str | None, int]:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)
