"""Reading a split from the name of a folder or a file, or from a table's cell."""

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
    """Split a name into its runs of letters and of digits, in lower case."""
    return re.findall(r"[^\W\d_]+|\d+", re.sub(_WORD_BREAK, " ", unicodedata.normalize("NFKC", name)).lower())


def split_of(name: str) -> str:
    """Return the split that a name such as `Training`, `val2017` or `t10k-images` stands for, or ""."""
    splits = {_SPLIT_WORDS.get(_SUFFIX.sub("", word)) for word in words(name.replace("t10k", "test"))}
    splits.discard(None)
    return str(splits.pop()) if len(splits) == 1 else ""


def split_named(word: str, where: str) -> str:
    """Return the split that a table's cell names, and refuse a word that names none."""
    if word and not split_of(word):
        raise InputError(f"{where} has the split {word!r}. Use train, val, test or unlabeled.")
    return split_of(word)


def split_of_file(path: str) -> str:
    """Return the split in a file's name, or else in that of its nearest folder that has one."""
    return next(filter(None, map(split_of, reversed(path.split("/")))), "")


def beside_split(name: str) -> frozenset[str]:
    """Return a name's other words: none for `train2017` or `Test images`, and `steam` for `steam_train`."""
    meaningful = (
        word for word in words(name.replace("t10k", "test")) if not (word.isdigit() or word in _FILLERS)
    )
    return frozenset(word for word in meaningful if not (split_of(word) or _SUFFIX.fullmatch(word)))


def is_bare_split(name: str) -> bool:
    """Whether a name is a split and no more, as `train` is and `test_photos` is not."""
    return name.lower() in _SPLIT_WORDS
