"""How DATA is read: which files count, and what parts they are cut into. An encoder remembers it."""

import fnmatch
import math
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from numbers import Integral, Real
from typing import Any, TypedDict, get_args

from directcopy.core.config.choices import Planes
from directcopy.core.errors import InputError
from directcopy.core.shell import quote
from directcopy.data import limits
from directcopy.data.tables.schema import EDGES

_ROLES = ("path", "label", "split", "group", "x", "y", "plane", *EDGES, "width", "height")
_COLUMN = re.compile(r", *(\w+) *=(.*?)(?=, *\w+ *=|$)")


class ReadFlags(TypedDict, total=False):
    """The keywords of every function that reads DATA. docs/data.md says what each one means."""

    tile: int | None
    overlap: float | None
    planes: Planes | None
    every: float | None
    include: str | Sequence[str] | None
    exclude: str | Sequence[str] | None
    columns: str | Mapping[str, str | int] | None
    axes: str | None
    sample: int | None


@dataclass(frozen=True)
class ReadOptions:
    tile: int = 0  # pixels; 0 leaves images whole
    overlap: float = 0
    planes: Planes | None = None
    every: float | None = None  # seconds
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    # No flags set these two. They come from the files, so that other files can be read to match.
    band_names: tuple[str, ...] = ()
    pixel_size: float = 0  # µm, at which a tile has the side `tile`
    # No run remembers these: (role, title) for a table's columns, the axes of an array in memory, the number
    # of images in a random sample, and what a label is, as in `class_names.reading_as`.
    columns: tuple[tuple[str, str], ...] = field(default=(), compare=False)
    axes: str = field(default="", compare=False)
    sample: int = field(default=0, compare=False)
    task: str = field(default="", compare=False)
    # The flags that were given just now. What is only remembered must not refuse data that it does not suit.
    asked: frozenset[str] = field(default=frozenset(), compare=False)

    def but(self, flags: Mapping[str, Any]) -> "ReadOptions":
        """Return these options, changed by those of `flags` that are not None."""
        for name in flags.keys() - ReadFlags.__annotations__.keys():
            raise TypeError(f"got an unexpected keyword argument {name!r}")
        given = {name: _checked(name, value) for name, value in flags.items() if value is not None}
        options = replace(self, **given, asked=frozenset(given))
        if given.get("tile", self.tile) != self.tile:  # the new side is meant in the new files' pixels
            options = replace(options, pixel_size=0)
        if given.get("overlap") and not options.tile:
            raise InputError(
                "--overlap is the share that neighbouring tiles have in common. Add --tile PIXELS."
            )
        return options

    def to_dict(self) -> dict[str, Any]:
        kept = asdict(self.remembered())
        return {name: value for name, value in kept.items() if value}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "ReadOptions":
        flags = dict(stored)
        names, pixel_size = tuple(flags.pop("band_names", ())), float(flags.pop("pixel_size", 0))
        return replace(cls().but(flags).remembered(), band_names=names, pixel_size=pixel_size)

    def matching(self, other: "ReadOptions") -> "ReadOptions":
        """Return these options with the band order and the pixel size at which `other` images were read."""
        return replace(self, band_names=other.band_names, pixel_size=other.pixel_size)

    def remembered(self) -> "ReadOptions":
        return replace(self, asked=frozenset(), columns=(), axes="", sample=0, task="")

    def of_all_files(self) -> "ReadOptions":
        """Return the options for labels, a query or normal images: cut like DATA, but without its globs."""
        return replace(self.remembered(), include=(), exclude=(), columns=self.columns, task=self.task)

    def flags(self) -> str:
        """Return the options as they would be typed on the command line."""
        return " ".join(
            f"--{name} {typed_glob(str(single))}" if isinstance(value, tuple) else f"--{name} {single}"
            for name, value in (self.to_dict() | {"sample": self.sample}).items()
            if name in ReadFlags.__annotations__ and value
            for single in (value if isinstance(value, tuple) else [value])
        )

    def counts(self, paths: Iterable[str]) -> list[bool]:
        included, excluded = (matcher(globs).match for globs in (self.include or ["*"], self.exclude))
        return [bool(included(path)) and not excluded(path) for path in paths]


WHOLE = ReadOptions()


def typed_glob(glob: str) -> str:
    """Return a glob in quotes that the user's shell takes."""
    return repr(glob) if os.name == "posix" else quote(glob)


def matcher(globs: Iterable[str]) -> re.Pattern[str]:
    """Compile globs, each of which may name a file or a folder at any depth. `*` also crosses slashes."""
    forms = []
    for glob in globs:
        glob = glob.replace("\\", "/").replace("**/", "*").removeprefix("./").strip("/")
        forms += [glob, f"{glob}/*", f"{glob}#*", f"*/{glob}", f"*/{glob}/*", f"*/{glob}#*"]
    return re.compile("|".join(map(fnmatch.translate, forms)) or "(?!)")


def _checked(name: str, value: Any) -> Any:
    number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
    if name == "axes":
        return str(value).upper()
    if name in ("include", "exclude"):
        globs = [value] if isinstance(value, str) else value
        if isinstance(globs, list | tuple) and all(isinstance(glob, str) for glob in globs):
            return tuple(glob for glob in globs if glob)
        wanted = "a glob such as 'masks/*', or a list of them"
    elif name == "columns":
        pairs = value.items() if isinstance(value, Mapping) else _COLUMN.findall(f",{value}")
        titles = tuple((role, str(title).strip()) for role, title in pairs)
        if titles and all(role in _ROLES for role, _ in titles):
            return titles
        wanted = f"the titles for any of {', '.join(_ROLES)}, as in path=id,label=breed"
    elif name == "sample":
        if isinstance(value, Integral) and number >= 1:
            return int(value)
        wanted = "a number of images, 1 or more"
    elif name == "tile":
        if isinstance(value, Integral) and (number == 0 or limits.MIN_TILE <= number <= limits.MAX_TILE):
            return int(value)
        wanted = f"a side of {limits.MIN_TILE} to {limits.MAX_TILE:,} pixels, or 0 for whole images"
    elif name == "overlap":
        if 0 <= number < 1:
            return number
        wanted = "a share of at least 0 and below 1, such as 0.25"
    elif name == "every":
        if 0.001 <= number < math.inf:
            return number
        wanted = "a number of seconds, 0.001 or more"
    elif value in get_args(Planes):
        return value
    else:
        wanted = f"one of {', '.join(get_args(Planes))}"
    raise InputError(f"--{name} cannot be {value!r}. Give {wanted}.")


def pop_reading_flags(settings: dict[str, Any]) -> dict[str, Any]:
    return {name: settings.pop(name) for name in ReadFlags.__annotations__ if name in settings}
