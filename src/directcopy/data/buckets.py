"""Data behind a URL, through fsspec, which also finds the credentials. Nothing is kept on the disk."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import fsspec
from fsspec.spec import AbstractBufferedFile

from directcopy.data.items import hash64
from directcopy.errors import InputError

_BLOCK_BYTES, _KEPT_BLOCKS = 1 << 20, 128
_VERSIONS = ("ETag", "etag", "md5Hash", "blob_id", "mtime", "LastModified", "last_modified", "created")


class Url(type(Path())):  # type: ignore[misc]
    """A `Path` for reading only, so that every source reads a bucket as it reads a disk."""

    def __str__(self) -> str:
        return super().__str__().replace(os.sep, "/").replace(":/", "://", 1)

    def absolute(self, *_: Any) -> "Url":
        return self

    resolve = absolute

    def stat(self, **_: Any) -> Any:
        with _reaching(str(self)) as (files, path):
            return _status(files.info(path))

    def open(self, *_: Any, **__: Any) -> Any:
        return stream(str(self), self.stat().st_size)

    def refresh(self) -> None:
        listing.cache_clear()

    def iterdir(self) -> Iterator["Url"]:
        return (self / name for name in listing(str(self), 1))


@lru_cache(64)
def listing(url: str, depth: int | None = None) -> dict[str, Any]:
    """The status of each object below `url`. It is remembered for as long as one DATA is being opened."""
    with _reaching(url) as (files, path):
        objects, top = files.find(path, maxdepth=depth, detail=True), path.rstrip("/") + "/"
    return {name.removeprefix(top): _status(info) for name, info in objects.items() if name[-1] != "/"}


def fetch(url: str, start: int, end: int) -> bytes:
    with _reaching(url) as (files, path):
        return files.cat_file(path, start=start, end=end) if end > start else b""


class _Stream(AbstractBufferedFile):
    def _fetch_range(self, start: int, end: int) -> bytes:
        return fetch(self.path, start, min(end, self.size))


def stream(url: str, size: int) -> Any:
    """A file that fetches only the blocks which are read."""
    return _Stream(None, url, "rb", _BLOCK_BYTES, True, "blockcache", {"maxblocks": _KEPT_BLOCKS}, size)


def _status(info: dict[str, Any]) -> Any:
    version = hash64(str(next(filter(None, map(info.get, _VERSIONS)), "")).encode())
    mode = stat.S_IFDIR if info["type"] == "directory" else stat.S_IFREG
    return SimpleNamespace(st_mode=mode, st_size=info["size"] or 0, st_mtime_ns=version, st_ctime_ns=0)


@contextmanager
def _reaching(url: str) -> Iterator[tuple[Any, str]]:
    """Every failure becomes an `OSError` in our own words, since a server's words may quote a key."""
    try:
        place = fsspec.url_to_fs(url, use_listings_cache=False)
    except (ImportError, ValueError) as error:
        raise InputError(f"Cannot read {url}: {str(error).rstrip('.')}.") from None
    try:
        yield place
    except FileNotFoundError:
        raise OSError(errno.ENOENT, os.strerror(errno.ENOENT), url) from None
    except Exception as error:  # each service has errors of its own
        if isinstance(error, PermissionError) or "Credential" in type(error).__name__:
            raise OSError(errno.EACCES, "the credentials are missing, or were refused", url) from None
        raise OSError(
            errno.EIO, f"the server failed or is out of reach ({type(error).__name__})", url
        ) from None
