"""What the name of a folder, a file or a column's value says about a split."""

import re
import unicodedata

from directcopy.core.errors import InputError

_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training", "trn", "trainval"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev", "eval", "evaluation"), "val"),
    **dict.fromkeys(("test", "testing", "tst", "holdout"), "test"),
    **dict.fromkeys(("unlabeled", "unlabelled", "unsupervised"), "unlabeled"),
}
_SUFFIX = re.compile(r"(sets?|data|images|imgs)$")
_WORD_BREAK = r"(?<=[a-z])(?=[A-Z])|(?<=\b[xyXY])(?=(?i:train|test|val))"  # trainImages, Xtest
CONTAINERS = ("images", "image", "imgs", "img", "data", "unknown")
_FILLERS = (*CONTAINERS, "x", "part", "batch", "split", "zip", "tar", "tgz", "gz", "xz", "bz")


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


def beside_split(name: str) -> frozenset[str]:
    """What else a name says: nothing for `train2017` or `Test images`, and `steam` for `steam_train`."""
    said = (word for word in words(name.replace("t10k", "test")) if not (word.isdigit() or word in _FILLERS))
    return frozenset(word for word in said if not (split_of(word) or _SUFFIX.fullmatch(word)))


def is_bare_split(name: str) -> bool:
    """`train` alone in the data is a split. `test_photos` alone is only the folder that was zipped."""
    return name.lower() in _SPLIT_WORDS
