"""An HTTP session that follows the user's settings: credentials, proxies, certificates, limits."""

import ssl
import threading
import warnings
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import requests
from requests.adapters import HTTPAdapter, Retry
from requests.utils import DEFAULT_CA_BUNDLE_PATH, get_auth_from_url, should_bypass_proxies

from gpufix.errors import GpufixError, OutsideError
from gpufix.indexes.addresses import parse_address, strip_login
from gpufix.indexes.logins import Logins, choose_login
from gpufix.indexes.pace import add_pace_check
from gpufix.indexes.settings import IndexSettings
from gpufix.system.redaction import strip_credentials

CONNECT_SECONDS = 5
_RETRY = Retry(
    total=3,
    connect=1,
    read=1,
    other=0,
    backoff_factor=0.2,
    status_forcelist=(429, 500, 502, 503, 504),
    respect_retry_after_header=False,
    raise_on_status=False,
)
_LOADING = threading.Lock()


def describe_failure(error: Exception) -> str:
    """Why a request failed, in a few words."""
    if isinstance(error, requests.HTTPError) and error.response is not None:
        return f"HTTP {error.response.status_code} {error.response.reason}"
    cause: BaseException = error
    while deeper := cause.__cause__ or cause.__context__:
        if isinstance(deeper, GpufixError):  # An earlier failure, which this request followed.
            break
        cause = deeper
    return strip_credentials(getattr(cause, "strerror", None) or str(cause))


def make_session(adapter: HTTPAdapter) -> requests.Session:
    session = requests.Session()
    session.headers["User-Agent"] = "gpufix"
    session.mount("http://", adapter)
    session.mount("https://", adapter)
    return session


class OfflineAdapter(HTTPAdapter):
    def send(self, request: requests.PreparedRequest, *_: Any, **__: Any) -> requests.Response:
        problem = f"this needs the network: a request to {urlsplit(request.url or '').hostname}"
        raise OutsideError(problem, remedy="Run it again without --offline.")


class ConfiguredAdapter(HTTPAdapter):
    """Applies the settings to each hop of a request, so no password follows a redirect.

    The credentials in `known_urls` go with every request to the same scheme, host and port.
    """

    def __init__(self, settings: IndexSettings, known_urls: Sequence[str], project: Logins) -> None:
        super().__init__(max_retries=_RETRY, pool_maxsize=32)
        self._settings, self._project = settings, project
        self._logins = [parse_address(url) for url in known_urls if url != strip_login(url)]

    def send(self, request: requests.PreparedRequest, *_: Any, **options: Any) -> requests.Response:
        settings, url = self._settings, request.url or ""
        parts = urlsplit(url)
        login = choose_login(url, [*self._logins, *filter(None, [self._project.find_login(url)])])
        if login and "@" not in parts.netloc:
            request.prepare_auth(get_auth_from_url(login))
        if parts.scheme in settings.proxies and not should_bypass_proxies(url, None):
            options["proxies"] = settings.proxies
        trusted = {parts.hostname, f"{parts.hostname}:{parts.port}"} & set(settings.trusted_hosts)
        if trusted:
            warnings.filterwarnings("ignore", "Unverified HTTPS request")
        options["verify"] = False if trusted else settings.certificates or True
        options["cert"] = settings.client_certificate or None
        options["timeout"] = options.get("timeout") or (CONNECT_SECONDS, settings.read_seconds)
        return super().send(request, **options)

    def get_connection_with_tls_context(self, *args: Any, **options: Any) -> Any:
        pool: Any = super().get_connection_with_tls_context(*args, **options)
        pool.ConnectionCls = add_pace_check(pool.ConnectionCls)
        return pool

    def build_connection_pool_key_attributes(
        self, request: requests.PreparedRequest, verify: Any, cert: Any = None
    ) -> Any:
        """Connections share one TLS context: loading the certificates costs more than a page."""
        host, pool = super().build_connection_pool_key_attributes(request, verify, cert)
        if verify and not cert and host["scheme"] == "https":
            certificates = DEFAULT_CA_BUNDLE_PATH if verify is True else verify
            with _LOADING:
                pool["ssl_context"] = _make_tls_context(certificates)
        return host, pool

    def cert_verify(self, conn: Any, url: str, verify: Any, cert: Any) -> None:
        super().cert_verify(conn, url, verify, cert)  # type: ignore[no-untyped-call]
        # The connection to a proxy has a context of its own, which still needs the paths.
        if conn.conn_kw.get("ssl_context") and not conn.proxy:
            conn.ca_certs = conn.ca_cert_dir = None


@cache
def _make_tls_context(certificates: str) -> ssl.SSLContext:
    if Path(certificates).is_dir():
        return ssl.create_default_context(capath=certificates)
    if not Path(certificates).exists():
        raise OSError(f"there are no TLS certificates at {certificates}")
    return ssl.create_default_context(cafile=certificates)
