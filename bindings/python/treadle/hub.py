"""Downloads published weights into PyTorch's cache, so that the two share it. No repository's code is fetched."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import sys
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import urlparse

import treadle

__all__ = ["HASH_REGEX", "download_url_to_file", "get_dir", "load_state_dict_from_url", "set_dir"]

#: Finds the start of a file's SHA-256 in a name such as resnet18-f37072fd.pth.
HASH_REGEX = re.compile(r"-([a-f0-9]*)\.")
_TIMEOUT_SECONDS = 60

_folder: str | None = None


def _get_torch_home() -> str:
    cache = os.environ.get("XDG_CACHE_HOME", "~/.cache")
    return os.path.expanduser(os.environ.get("TORCH_HOME", os.path.join(cache, "torch")))


def get_dir() -> str:
    """What `set_dir` gave, or else `hub` in $TORCH_HOME, which is ~/.cache/torch by default."""
    return _folder or os.path.join(_get_torch_home(), "hub")


def set_dir(d: str | os.PathLike[str]) -> None:
    global _folder
    _folder = os.path.expanduser(d)


class _Progress:
    """A percentage on standard error, with the calls of a `tqdm` bar."""

    def __init__(self, iterable: Iterable[Any] = (), total: int | None = None, disable: bool = False, **_style: Any):
        self._iterable, self.total, self.n, self._is_shown = iterable, total, 0, not disable and sys.stderr.isatty()

    def update(self, n: int = 1) -> None:
        self.n += n
        if self._is_shown:
            print(f"\r{self.n / self.total:.0%}" if self.total else f"\r{self.n}", end="", file=sys.stderr)

    def __iter__(self) -> Iterator[Any]:
        for item in self._iterable:
            yield item
            self.update()

    def __enter__(self) -> _Progress:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._is_shown:
            print(file=sys.stderr)


def download_url_to_file(url: str, dst: str, hash_prefix: str | None = None, progress: bool = True) -> None:
    """The file appears whole, and with a SHA-256 that starts with `hash_prefix`, or not at all."""
    import urllib.request

    dst = os.path.expanduser(dst)
    partial, digest = f"{dst}.{os.urandom(4).hex()}.partial", hashlib.sha256()
    try:
        with urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as response, open(partial, "xb") as file:
            size = int(response.headers.get("Content-Length", 0))
            with _Progress(total=size, disable=not progress) as shown:
                while chunk := response.read(1 << 20):
                    digest.update(chunk)
                    shown.update(file.write(chunk))
        if shown.n < size:
            raise RuntimeError(f"the download of {url} broke off after {shown.n} of {size} bytes")
        if not digest.hexdigest().startswith(hash_prefix or ""):
            raise RuntimeError(f"invalid hash value of {url}: expected {hash_prefix}, but got {digest.hexdigest()}")
        os.replace(partial, dst)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.remove(partial)


def load_state_dict_from_url(
    url: str,
    model_dir: str | None = None,
    map_location: Any = None,
    progress: bool = True,
    check_hash: bool = False,
    file_name: str | None = None,
    weights_only: bool = True,
) -> Any:
    """Loads a checkpoint from `model_dir`, where it is downloaded first if it is not there.

    Unlike PyTorch's, this runs no code from the file unless `weights_only=False`.
    """
    model_dir = model_dir or os.path.join(get_dir(), "checkpoints")
    os.makedirs(model_dir, exist_ok=True)
    name = file_name or os.path.basename(urlparse(url).path)
    path = os.path.join(model_dir, name)
    if not os.path.exists(path):
        print(f'Downloading: "{url}" to {path}', file=sys.stderr)
        in_name = HASH_REGEX.search(name) if check_hash else None
        download_url_to_file(url, path, in_name[1] if in_name else None, progress)
    return treadle.load(path, map_location, weights_only=weights_only)
