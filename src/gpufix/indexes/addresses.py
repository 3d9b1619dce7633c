"""Reads the addresses of indexes and mirrors as users give them."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import urlsplit

from gpufix.catalog.sources import parse_source
from gpufix.errors import InputError
from gpufix.system.redaction import escape_logins, strip_credentials
from gpufix.system.variables import expand_variables

_REMEDY = "Write SOURCE=URL, such as pytorch=https://mirror.example/whl."


def parse_mirrors(lists: Iterable[str]) -> dict[str, str]:
    """Each of `lists` has SOURCE=URL pairs between spaces or commas. A later pair wins."""
    mirrors = {}
    for text in lists:
        for pair in filter(None, re.split(r"[\s,]+(?=[\w:.-]+\s*=)", text.strip())):
            source, equals, address = pair.partition("=")
            if not equals or "://" in source or "@" in source:
                raise InputError(f"not a mirror: {_hide_login(pair)}", remedy=_REMEDY)
            mirrors[parse_source(source)] = parse_address(expand_variables(address.strip()))
    return mirrors


def parse_address(address: str) -> str:
    """The URL of an index that is given as a URL or as a folder."""
    folder = os.path.expanduser(address)  # noqa: PTH111 (Path's fails on an unknown user)
    if address and "://" not in address and Path(folder).is_dir():
        return Path(folder).resolve().as_uri()
    try:
        parts = urlsplit(url := escape_logins(address))
        remote = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        if remote or parts.scheme == "file":
            return url.rstrip("/")
    except ValueError:
        pass
    raise InputError(
        f"not the address of an index: {_hide_login(address)!r}",
        remedy="Give an http, https or file URL, or a folder.",
    )


def _hide_login(text: str) -> str:
    """For a malformed address. `strip_credentials` finds secrets only after a scheme."""
    rest = text.rpartition("@")[2]
    return strip_credentials(rest if "://" in rest else f"://{rest}").removeprefix("://")


def strip_login(url: str) -> str:
    """`url` without its user and password, and otherwise still good to request."""
    return re.sub(r"^(\w+://)[^/]*@", r"\1", url)
