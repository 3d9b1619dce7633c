"""Watches the pace of each HTTP response: reports a long one, and ends one that only trickles.

A socket's timeout starts anew with every byte, so a server that sends one every 2 s never meets it.
"""

import http.client
import io
import logging
import socket
from functools import cache
from time import monotonic
from typing import Any

from gpufix.errors import OutsideError

log = logging.getLogger(__name__)

FLOOR = 100
"""Bytes a second. A 56 kbit/s modem that 16 downloads share gives each of them four times this."""
REPORT_SECONDS = 5


class TooSlow(OutsideError):
    """It is no OSError, because those are retried."""


@cache
def add_pace_check(
    connection: type[http.client.HTTPConnection],
) -> type[http.client.HTTPConnection]:
    """A class like `connection`, whose responses raise TooSlow from their first line on."""
    if connection.__module__ == __name__:
        return connection
    members = {"response_class": _make_response, "__module__": __name__}
    return type(connection.__name__, (connection,), members)


def _make_response(
    connection: http.client.HTTPConnection, sock: socket.socket, *args: Any, **options: Any
) -> http.client.HTTPResponse:
    response = http.client.HTTPResponse(sock, *args, **options)
    response.fp = io.BufferedReader(_Meter(response.fp.detach(), connection))
    return response


class _Meter(io.RawIOBase):
    """Counts only the time spent waiting, so a reader that pauses is not a slow server."""

    def __init__(self, raw: io.RawIOBase, connection: http.client.HTTPConnection) -> None:
        self._raw, self._host = raw, connection.host
        self._window = float(connection.timeout or "inf")
        self._total = self._recent = 0
        self._waited = self._unreported = 0.0

    def readable(self) -> bool:
        return True

    def close(self) -> None:
        self._raw.close()
        super().close()

    def readinto(self, buffer: Any) -> int:
        start = monotonic()
        count = self._raw.readinto(buffer) or 0
        # The wait for the first byte is the server's thinking, which the timeout limits.
        seconds = monotonic() - start if self._total else 0.0
        self._total += count
        self._recent += count
        self._waited += seconds
        self._unreported += seconds
        if self._unreported >= REPORT_SECONDS:
            from rich.filesize import decimal

            log.info("  %s has sent %s so far", self._host, decimal(self._total))
            self._unreported = 0
        if count and self._waited >= self._window:
            if self._recent < FLOOR * self._waited:
                raise TooSlow(f"it sent only {self._recent} bytes in {self._waited:.0f} s")
            self._recent, self._waited = 0, 0
        return count
