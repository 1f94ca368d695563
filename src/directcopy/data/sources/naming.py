"""Splits and classes, told from the names of folders and files."""

import re
import unicodedata
from collections.abc import Collection, Iterable

from directcopy.errors import InputError

_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training", "trn", "trainval"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev", "eval", "evaluation"), "val"),
    **dict.fromkeys(("test", "testing", "tst", "holdout"), "test"),
    **dict.fromkeys(("unlabeled", "unlabelled", "unsupervised"), "unlabeled"),
}
_SUFFIX = re.compile(r"(sets?|data|images|imgs)$")
_WORD_BREAK = r"(?<=[a-z])(?=[A-Z])|(?<=\b[xyXY])(?=(?i:train|test|val))"  # trainImages, Xtest
_CONTAINERS = ("images", "image", "imgs", "img", "data", "unknown")

Folder = tuple[str, ...]


def words(name: str) -> list[str]:
    """The runs of letters and of digits, in lower case."""
    return re.findall(r"[^\W\d_]+|\d+", re.sub(_WORD_BREAK, " ", unicodedata.normalize("NFKC", name)).lower())


def split_of(name: str) -> str:
    """The split that `Training`, `val2017`, `x_test` or `t10k-images` stands for, or ""."""
    found = {_SPLIT_WORDS.get(_SUFFIX.sub("", word)) for word in words(name.replace("t10k", "test"))}
    found.discard(None)
    return str(found.pop()) if len(found) == 1 else ""


def split_named(word: str, where: str) -> str:
    """The split that a table's cell names."""
    if word and not split_of(word):
        raise InputError(f"{where} has the split {word!r}. Use train, val, test or unlabeled.")
    return split_of(word)


def split_of_file(path: str) -> str:
    """The split in a file's name, or else in that of its nearest folder that has one."""
    return next(filter(None, map(split_of, reversed(path.split("/")))), "")


def read_layout(folders: Collection[Folder]) -> dict[Folder, tuple[str, str]]:
    """The (split, class) of each folder that holds images. "" is none."""
    depth = 0
    while (only := _only_child(folders, depth)) and not _is_bare_split(only):
        depth += 1
    tops = {folder[depth] for folder in folders if len(folder) > depth}
    splits = {top: split_of(top) for top in tops}
    named = [split for split in splits.values() if split]
    # `train` beside `car` and `plane` is a class.
    if not (len(named) == len(tops) or (len(set(named)) > 1 and 2 * len(named) >= len(tops))):
        labelled = {top for top in tops if top.lower() in ("labeled", "labelled")}
        return {
            folder: ("", _class(folder, depth + (len(folder) > depth and folder[depth] in labelled)))
            for folder in folders
        }

    layout = dict.fromkeys(folders, ("", ""))
    for top, split in splits.items():
        inside = [folder for folder in folders if folder[depth : depth + 1] == (top,)]
        level = depth + 1
        while (only := _only_child(inside, level)) and (split_of(only) or only.lower() in _CONTAINERS):
            level += 1
        for folder in inside:
            layout[folder] = (split, _class(folder, level) if split not in ("", "unlabeled") else "")
    return layout


def _is_bare_split(name: str) -> bool:
    """`train` alone in the data is a split. `test_photos` alone is only the folder that was zipped."""
    return name.lower() in _SPLIT_WORDS


def _only_child(folders: Iterable[Folder], depth: int) -> str | None:
    names = {folder[depth] if len(folder) > depth else None for folder in folders}
    return names.pop() if len(names) == 1 else None


def _class(folder: Folder, depth: int) -> str:
    name = folder[depth] if len(folder) > depth else ""
    return "" if name.lower() in ("unlabeled", "unlabelled") else name
