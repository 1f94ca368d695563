"""Zip and tar archives. Only regular files are written, and only below the folder that we chose.

Symbolic links are left out. A folder that holds no images, but one archive or one for each split, is read
through them.
"""

import errno
import gzip
import lzma
import os
import stat
import tarfile
import zipfile
import zlib
from contextlib import suppress
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import IO

from directcopy.core import progress
from directcopy.core.errors import InputError
from directcopy.data import limits
from directcopy.data.items import Unreadable, first_bytes
from directcopy.data.sources.unpacking import SizeLimit, unpacked
from directcopy.data.sources.walk import is_litter

SUFFIXES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz")
DAMAGE = (tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, EOFError, zlib.error, lzma.LZMAError)
_BAD_NAME = (errno.ENAMETOOLONG, errno.EEXIST, errno.EISDIR, errno.ENOTDIR, errno.EINVAL, errno.EILSEQ)
_UTF8_NAME, _ENCRYPTED = 0x800, 0x1


def is_zip(file: Path) -> bool:
    return first_bytes(file, 4) in (b"PK\3\4", b"PK\5\6")


def is_archive(file: Path) -> bool:
    with suppress(*DAMAGE), file.open("rb") as opened:
        return is_zip(file) or file.name.lower().endswith(SUFFIXES) or tarfile.is_tarfile(opened)
    return False


def unpack(file: Path) -> Path:
    """Unpack an archive into the cache, and return the folder of its files."""
    try:
        return unpacked(file, partial(_unzip if is_zip(file) else _untar, file))
    except (*DAMAGE, OSError) as error:
        if isinstance(error, OSError) and error.errno:  # bz2 reports damage as an OSError with no number
            raise
        raise Unreadable(f"is a damaged or incomplete archive ({str(error).splitlines()[0]})") from error


def _is_file(member: zipfile.ZipInfo) -> bool:
    """Whether a member is a regular file. Windows PowerShell ends a folder's name with a backslash."""
    return not (member.filename.endswith(("/", "\\")) or stat.S_ISLNK(member.external_attr >> 16))


def _unzip(file: Path, folder: Path, limit: SizeLimit) -> None:
    with file.open("rb") as packed, zipfile.ZipFile(packed) as archive:
        members = list(filter(_is_file, archive.infolist()))
        if any(member.flag_bits & _ENCRYPTED for member in members):
            raise InputError(f"{file} has a password. Unpack it yourself and name the folder.")
        _limit_members(file, len(members))
        limit.expect(sum(member.file_size for member in members))
        writer = _Writer(folder, limit)
        with progress.task(f"Unpacking {file.name}", len(members)) as task:
            for member in members:
                name = member.filename
                if not member.flag_bits & _UTF8_NAME:  # macOS writes UTF-8 without saying so
                    with suppress(UnicodeError):
                        name = name.encode("cp437").decode()
                try:
                    with archive.open(member) as source:
                        writer.write(name, source)
                except NotImplementedError as error:
                    raise InputError(f"{file}: {error}. Unpack it yourself and name the folder.") from error
                except DAMAGE:  # the other members are still good
                    writer.write(name, BytesIO())  # empty, so it is reported with the other unreadable files
                task.advance()


def _untar(file: Path, folder: Path, limit: SizeLimit) -> None:
    writer = _Writer(folder, limit)
    with (
        file.open("rb") as packed,
        tarfile.open(fileobj=packed) as archive,
        progress.task(f"Unpacking {file.name}", file.stat().st_size) as task,
    ):
        for count, member in enumerate(iter(archive.next, None), 1):
            archive.members.clear()  # type: ignore[attr-defined]  # it would keep one record per file
            _limit_members(file, count)
            if member.isfile() and (source := archive.extractfile(member)):
                limit.expect(member.size)
                writer.write(member.name, source)
            elif member.islnk() and (original := writer.place(member.linkname)) and original.is_file():
                writer.write(member.name, BytesIO(original.read_bytes()))  # first, as it may link to itself
            task.update(packed.tell())
        # tarfile takes a cut or damaged header for the end. The real end is blocks of zeros.
        after = archive.fileobj.read(tarfile.BLOCKSIZE)
        if any(after) or archive.fileobj.tell() < archive.offset + tarfile.BLOCKSIZE:
            raise tarfile.ReadError("its list of files breaks off")
        while archive.fileobj.read(1 << 20):  # the checksum is at the very end
            pass


def _limit_members(file: Path, count: int) -> None:
    if count > limits.MAX_MEMBERS:
        raise InputError(f"{file} holds more than {limits.MAX_MEMBERS:,} files, the limit. Split it.")


class _Writer:
    def __init__(self, folder: Path, limit: SizeLimit) -> None:
        self._folder, self._made, self._limit = folder, folder, limit

    def place(self, name: str) -> Path | None:
        """Return where a member goes, or None for litter and for a name that leads out of the folder."""
        parts = [part for part in name.replace("\\", "/").split("/") if part not in ("", ".")]
        if len(parts) > limits.MAX_DEPTH + 1:
            raise InputError(
                f"The archive nests folders {len(parts) - 1:,} deep, over the limit of {limits.MAX_DEPTH}. "
                "Pack its images in a flatter tree."
            )
        if ".." in parts or (os.name == "nt" and any(":" in part or not part.strip(". ") for part in parts)):
            progress.warn(f"Left out {name}, which points outside its archive.")
            return None
        return self._folder.joinpath(*parts) if parts and not any(map(is_litter, parts)) else None

    def write(self, name: str, source: IO[bytes]) -> None:
        if (path := self.place(name)) is None:
            return
        try:
            if path.parent != self._made:
                path.parent.mkdir(parents=True, exist_ok=True)
                self._made = path.parent
            with path.open("wb") as target:
                self._limit.copy(source, target)
        except OSError as error:
            if error.errno not in _BAD_NAME:
                raise
            progress.warn(f"Left out {name}, which cannot be unpacked under that name: {error.strerror}.")
