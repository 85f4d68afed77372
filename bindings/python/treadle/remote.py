"""The devices of another process or machine, which ``treadle serve`` offers."""

from __future__ import annotations

import os
from typing import NamedTuple

import treadle
from treadle import _C

__all__ = ["connect", "origin"]


class _Origin(NamedTuple):
    """What a remote device really is: its server's ``grpc://host:port``, and its name there, such as ``xla:3``."""

    address: str
    device: treadle.device


def connect(
    address: str,
    *,
    token: str | None = None,
    ca_file: str | os.PathLike[str] | None = None,
    timeout: float | None = None,
) -> list[treadle.device]:
    """The devices of the server at ``grpc://host:port``, its CPU first, as ordinary devices named ``remote:N``.

    An address that is still connected gives the same devices again. ``token`` is the server's secret (by default
    ``TREADLE_TOKEN``, or the file that ``TREADLE_TOKEN_FILE`` names, or the one that your own server on this machine
    has made), and ``ca_file`` holds the certificates to trust (by default ``TREADLE_CA_FILE``, or the system's). Raises
    ``ConnectionError`` if the server cannot be reached.

    A server that has been silent for 10 seconds is pinged, and is given up if it does not answer in ``timeout`` more
    (by default ``TREADLE_REMOTE_TIMEOUT``, or 20).
    """
    return _C.remote_connect(address, token or "", os.fspath(ca_file or ""), timeout)


def origin(device: treadle.device | str) -> _Origin:
    """The server that a remote device belongs to, and which of its devices it is."""
    return _Origin(*_C.remote_origin(device))
