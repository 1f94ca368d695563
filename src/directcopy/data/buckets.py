"""Reading data behind a URL through fsspec, which also finds the credentials."""

import errno
import os
import re
import stat
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from directcopy.core.errors import InputError
from directcopy.core.files import user_path

_URL = re.compile(r"([a-z][a-z0-9+]+::)*[a-z][a-z0-9+]+://")
_BLOCK_BYTES, _KEPT_BLOCKS = 1 << 20, 128
_VERSIONS = (
    "ETag",
    "etag",
    "md5Hash",
    "blob_id",
    "mtime",
    "LastModified",
    "last_modified",
    "Last-Modified",
    "created",
)
_last_whole: dict[str, bytes] = {}  # the last file that a server sent whole, by its URL


def is_url(file: object) -> bool:
    return bool(_URL.match(str(file)))


def as_path(file: Any) -> Path:
    """Return the path for a file on a disk or behind a URL. Refuse a URL that may hold a secret."""
    if not is_url(file):
        return user_path(file)
    if re.search(r"://[^/]*:[^/]*@|^http.*\?|^[^/]*::|\?(.*&)?(sig|\S*Signature)=", str(file)):
        raise InputError(
            "A URL may hold no password or query, since it is stored with the results, and no chain of `::`. "
            "Give a plain one, and put the credentials where your other tools find them."
        )
    local = re.sub(r"^file://(/(?=[A-Za-z]:))?", "", str(file))  # Windows writes file:///C:/photos
    return Url(file) if local == str(file) else Path(local)


class Status(NamedTuple):
    """The fields of `os.stat_result` that an object in a bucket has."""

    st_mode: int
    st_size: int
    st_mtime_ns: int  # a checksum of the object's version
    st_ctime_ns: int = 0


class Url(type(Path())):  # type: ignore[misc]
    """A `Path` for reading only, so that every source reads a bucket as it reads a disk."""

    def __str__(self) -> str:
        return super().__str__().replace(os.sep, "/").replace(":/", "://", 1)

    def absolute(self, *_: Any) -> "Url":
        return self

    resolve = absolute

    def stat(self, **_: Any) -> Status:
        with _reaching(str(self)) as (files, path):
            info = files.info(path)
        if info["size"] is None and info["type"] != "directory":  # a server that streams does not say
            info["size"] = len(_whole(str(self)))
        return _status(info)

    # From Python 3.14 on, Path's own versions of these three ask the disk, and not `stat`.
    def exists(self, **_: Any) -> bool:
        return self.is_dir() or self.is_file()

    def is_dir(self, **_: Any) -> bool:
        return self._kind() == stat.S_IFDIR

    def is_file(self, **_: Any) -> bool:
        return self._kind() == stat.S_IFREG

    def _kind(self) -> int:
        with suppress(FileNotFoundError):
            return self.stat().st_mode
        return 0

    def open(self, *_: Any, **__: Any) -> Any:
        return stream(str(self), self.stat().st_size)

    def iterdir(self) -> Iterator["Url"]:
        return (self / name for name in listing(str(self), 1))


@lru_cache(64)
def listing(url: str, depth: int | None = None) -> dict[str, Any]:
    """Return the status of each object below `url`. It is remembered until the next DATA is opened."""
    with _reaching(url) as (files, path):
        objects, top = files.find(path, maxdepth=depth, detail=True), path.rstrip("/") + "/"
    return {name.removeprefix(top): _status(info) for name, info in objects.items() if name[-1] != "/"}


def forget() -> None:
    """Drop what is remembered of servers, whose files may have changed since."""
    listing.cache_clear()
    _last_whole.clear()


def fetch(url: str, start: int, end: int) -> bytes:
    """Read a range of a file, also from a server that ignores `Range` and sends all of it."""
    if (data := _last_whole.get(url)) is None:
        with _reaching(url) as (files, path):
            data = files.cat_file(path, start=start, end=end) if end > start else b""
        if len(data) <= max(0, end - start):
            return data  # type: ignore[no-any-return]
        _keep(url, data)
    return data[start:end]


def _whole(url: str) -> bytes:
    if (data := _last_whole.get(url)) is None:
        with _reaching(url) as (files, path):
            _keep(url, data := files.cat_file(path))
    return data


def _keep(url: str, data: bytes) -> None:
    _last_whole.clear()
    _last_whole[url] = data


def stream(url: str, size: int) -> Any:
    """Open a URL as a file that fetches only the blocks which are read."""
    file = import_module("fsspec.spec").AbstractBufferedFile(None, url, "rb", size=size, cache_type="none")
    blocks = import_module("fsspec.caching").BlockCache
    file.cache = blocks(
        _BLOCK_BYTES, lambda start, end: fetch(url, start, min(end, size)), size, _KEPT_BLOCKS
    )
    return file


def _status(info: dict[str, Any]) -> Status:
    version = zlib.crc32(str(next(filter(None, map(info.get, _VERSIONS)), "")).encode())
    return Status(stat.S_IFDIR if info["type"] == "directory" else stat.S_IFREG, info["size"] or 0, version)


@contextmanager
def _reaching(url: str) -> Iterator[tuple[Any, str]]:
    """Yield a URL's file system and path. Failures are reworded, since a server may quote a key."""
    place = None
    try:
        yield (place := import_module("fsspec").url_to_fs(url, use_listings_cache=False))
    except FileNotFoundError:
        raise OSError(errno.ENOENT, os.strerror(errno.ENOENT), url) from None
    except Exception as error:  # each service has errors of its own
        kind = type(error).__name__
        if place is None and isinstance(error, ImportError | ValueError):  # it names the package to install
            raise InputError(f"Cannot read {url}: {str(error).rstrip('.')}.") from None
        if isinstance(error, PermissionError) or "Credential" in kind or "Profile" in kind:
            raise OSError(errno.EACCES, "the credentials are missing, or were refused", url) from None
        raise OSError(errno.EIO, f"the server failed or is out of reach ({kind})", url) from None
