"""The user's pip and uv settings that say how to reach packages. uv's come first.

Settings that would tie a lock to this machine (find-links, extra indexes on its disk, constraint
files) are left out; docs/sources.md has the table.
"""

import configparser
import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path

import platformdirs
from msgspec import Struct

from gpufix.catalog.sources import locate
from gpufix.errors import InputError
from gpufix.indexes.uv_settings import UvSettings, find_built_in_index, read_uv_settings
from gpufix.system.redaction import escape_logins
from gpufix.system.textfiles import read_text

# These would let the machine's own packages, or another GPU index, into a lock.
_BLANKED = ("UV_INDEX", "UV_EXTRA_INDEX_URL", "UV_FIND_LINKS", "UV_CONSTRAINT", "UV_OVERRIDE")
# Until it has a connection, each of uv's 50 requests asks DNS by itself. A resolver that limits
# bursts drops some of those queries, and uv then waits 5 s.
_DOWNLOADS = "16"
_READ_SECONDS = 15


class IndexSettings(Struct, frozen=True, kw_only=True):
    """Its URLs hold their credentials. Whatever the user has not set is empty."""

    default_index: str
    extra_indexes: tuple[str, ...]
    logins: tuple[str, ...]
    """Every index that the settings name, used or not."""
    certificates: str
    client_certificate: str
    proxies: dict[str, str]
    """By scheme. The usual variables need no help, and are not here."""
    trusted_hosts: tuple[str, ...]
    timeout: int | None
    downloads: str
    """How many uv makes at once."""

    @property
    def read_seconds(self) -> int:
        return self.timeout or _READ_SECONDS

    def find_default_index(self) -> str:
        return self.default_index or find_built_in_index()

    def make_uv_variables(self) -> dict[str, str]:
        bundle = "SSL_CERT_DIR" if Path(self.certificates).is_dir() else "SSL_CERT_FILE"
        variables = {
            "UV_EXTRA_INDEX_URL": " ".join(self.extra_indexes),
            "UV_HTTP_TIMEOUT": str(self.timeout or ""),
            "UV_CONCURRENT_DOWNLOADS": self.downloads or _DOWNLOADS,
            "UV_INSECURE_HOST": " ".join(self.trusted_hosts),
            "SSL_CLIENT_CERT": self.client_certificate,
            bundle: self.certificates,
            **{f"{scheme.upper()}_PROXY": proxy for scheme, proxy in self.proxies.items()},
        }
        blanked = {name: "" for name in _BLANKED if name in os.environ}
        return blanked | {name: value for name, value in variables.items() if value}


def read_index_settings() -> IndexSettings:
    env, pip, uv = os.environ, read_pip_settings(), read_uv_settings()
    defaults = [*(layer.default_index for layer in uv), pip.get("index-url", "")]
    extras = [url for layer in uv for url in layer.extra_indexes]
    extras += escape_logins(pip.get("extra-index-url", "")).split()
    defaults, extras = (list(map(escape_logins, urls)) for urls in (defaults, extras))
    proxies = {
        "http": _pick_first([*(layer.http_proxy for layer in uv), pip.get("proxy")]),
        "https": _pick_first([*(layer.https_proxy for layer in uv), pip.get("proxy")]),
    }
    hosts = [host for layer in uv for host in layer.allow_insecure_host]
    hosts += pip.get("trusted-host", "").split()
    seconds = re.match(r"\d+", _pick_first([env.get("UV_HTTP_TIMEOUT"), pip.get("timeout")]))
    return IndexSettings(
        default_index=_pick_first(url for url in defaults if not locate(url)),
        extra_indexes=tuple(u for u in dict.fromkeys(extras) if u[:4] == "http" and not locate(u)),
        logins=(*defaults, *extras, *(url for layer in uv for url in layer.logins)),
        certificates=_expand_path(pip.get("cert") or _find_bundle(uv)),
        client_certificate=_expand_path(env.get("SSL_CLIENT_CERT") or pip.get("client-cert", "")),
        proxies={scheme: proxy for scheme, proxy in proxies.items() if proxy},
        trusted_hosts=tuple(host.rpartition("://")[2].rstrip("/").lower() for host in hosts),
        timeout=int(seconds[0]) if seconds else None,
        downloads=_pick_first(str(layer.concurrent_downloads or "") for layer in uv),
    )


def _find_bundle(uv: list[UvSettings]) -> str:
    names = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE", "SSL_CERT_DIR")
    bundle = _pick_first(map(os.environ.get, names))
    if bundle or not any(layer.system_certs or layer.native_tls for layer in uv):
        return bundle
    from ssl import get_default_verify_paths

    return _pick_first(get_default_verify_paths()[:2])


def _pick_first(values: Iterable[str | None]) -> str:
    return next(filter(None, values), "")


def _expand_path(path: str) -> str:
    return path and str(Path(os.path.expanduser(path)).absolute())  # noqa: PTH111 (unknown ~user)


def read_pip_settings() -> dict[str, str]:
    """The options of `pip install`: https://pip.pypa.io/en/stable/topics/configuration/."""
    parser = _PipParser(strict=False)
    for path in filter(os.path.isfile, _list_pip_files()):
        try:
            parser.read_string(read_text(path))
        except configparser.Error:
            # The parser's own message quotes the line, which may hold a password.
            remedy = "Correct it; `pip config list` shows the fault."
            raise InputError("not a pip settings file", where=str(path), remedy=remedy) from None
    sections = [parser[name] for name in ("global", "install") if name in parser]
    pairs = [pair for section in sections for pair in section.items()]
    pairs += [(name[4:], value) for name, value in os.environ.items() if name.startswith("PIP_")]
    return {parser.optionxform(name): value.strip() for name, value in pairs if value}


class _PipParser(configparser.RawConfigParser):
    def optionxform(self, optionstr: str) -> str:
        """pip takes `index_url` and `--index-url` for `index-url`, in any file."""
        name = optionstr.lower().replace("_", "-").removeprefix("--")
        return "timeout" if name == "default-timeout" else name


def _list_pip_files() -> list[Path]:
    """In rising priority."""
    chosen = os.environ.get("PIP_CONFIG_FILE")
    if chosen == os.devnull:
        return []
    folders = platformdirs.PlatformDirs("pip", appauthor=False, roaming=True, multipath=True)
    name, legacy = ("pip.ini", "pip") if os.name == "nt" else ("pip.conf", ".pip")
    system = [*folders.site_config_dir.split(os.pathsep), "/etc"]
    on_mac = [f"{Path.home()}/.config/pip"] if sys.platform == "darwin" else []
    user = [f"{Path.home()}/{legacy}", *on_mac, folders.user_config_dir]
    active = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX") or sys.prefix
    if chosen and Path(chosen).is_file():
        return [*(Path(folder, name) for folder in (*system, active)), Path(chosen)]
    return [Path(folder, name) for folder in (*system, *user, active)]
