"""Fetching a file so that it appears whole and right, or not at all."""

from __future__ import annotations

import contextlib
import hashlib
import http.client
import os
import sys
import urllib.request
from collections.abc import Sequence

_TIMEOUT_SECONDS = 30
_MOST_BYTES = 1 << 30


def download(urls: Sequence[str], path: str, md5: str | None) -> None:
    """Saves at `path` what the first of `urls` that works has, if it matches the checksum."""
    partial = f"{path}.{os.urandom(4).hex()}.part"
    problems = []
    for url in urls:
        print(f"Downloading {url}", file=sys.stderr)
        try:
            _fetch(url, partial, md5)
            os.replace(partial, path)
            return
        except (OSError, ValueError, http.client.HTTPException) as error:
            problems.append(f"\n  {url}: {error}")
        finally:
            with contextlib.suppress(FileNotFoundError):
                os.remove(partial)
    raise RuntimeError(f"cannot download {path}:{''.join(problems)}")


def _fetch(url: str, path: str, md5: str | None) -> None:
    digest = hashlib.md5(usedforsecurity=False)
    with open(path, "xb") as file, urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as response:
        while chunk := response.read(1 << 20):
            digest.update(chunk)
            file.write(chunk)
            if file.tell() > _MOST_BYTES:
                raise ValueError(f"it is larger than {_MOST_BYTES} bytes")
        if file.tell() < int(response.headers.get("Content-Length", 0)):
            raise ValueError(f"it broke off after {file.tell()} of {response.headers['Content-Length']} bytes")
        file.flush()
        os.fsync(file.fileno())
    if md5 is not None and digest.hexdigest() != md5:
        raise ValueError(f"its MD5 checksum is {digest.hexdigest()}, not {md5}")
