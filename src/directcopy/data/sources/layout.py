"""Splits and classes, told from a tree of folders, and the doubts that another reading would raise.

Folders that only wrap everything else are passed over, as are `train/images/` and `train/train/`. Folders
count as splits if they are of two kinds, or if nothing lies beside them and their names say nothing else. So
`train/` beside `car/` is a class, and so is `steam_train/`. Classes are matched across splits by name, and
case is ignored unless one split has both spellings.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from directcopy.core.progress import counted
from directcopy.data.reading import typed_glob
from directcopy.data.sources.naming import CONTAINERS, beside_split, is_bare_split, split_of, words

Folder = tuple[str, ...]
Layout = dict[Folder, tuple[str, str]]

_HELD_OUT = ("val", "test")
_MASKS = {"mask", "masks", "gt", "groundtruth", "annotations", "labels", "segmentations", "trimaps"}
_MASK_FILE = re.compile(r"[-_.](mask|gt|seg|label)s?(?=[-_\d]*\.\w+$)", re.IGNORECASE)
_HELD_OUT_FILE = re.compile(r"(?<![a-z])(test|val|valid|validation)(?![a-z])[^/]*$", re.IGNORECASE)
_TRAINING_FILE = re.compile(r"(?<![a-z])train(ing)?(?![a-z])[^/]*$", re.IGNORECASE)


def read_layout(folders: Collection[Folder]) -> Layout:
    """Return the (split, class) of each folder that holds images. "" is none."""
    depth, places = _wrappers(folders), _split_places(folders)
    if not places:
        tops = {folder[depth] for folder in folders if len(folder) > depth}
        labelled = {top for top in tops if top.lower() in ("labeled", "labelled")}
        return {
            folder: ("", _class(folder, depth + (len(folder) > depth and folder[depth] in labelled)))
            for folder in folders
        }
    members = defaultdict[Folder, list[Folder]](list)
    for folder, at in places.items():
        members[folder[: at + 1]].append(folder)
    # With `cat/train` and `dog/train`, the class comes before the split.
    owners = {top[:-1] for top in members}
    outer = _wrappers(owners) if len(owners) > 1 else None
    layout = dict.fromkeys(folders, ("", ""))
    for top, inside in members.items():
        split, level = split_of(top[-1]), len(top)
        while (only := _only_child(inside, level)) and (
            _is_plain(only) or only == top[-1] or only.lower() in CONTAINERS
        ):
            level += 1
        for folder in inside:
            name = _class(folder, level) or ("" if outer is None else _class(top[:-1], outer))
            layout[folder] = (split, "" if split == "unlabeled" else name)
    return layout


def _wrappers(folders: Collection[Folder]) -> int:
    """Count the levels that only wrap all the rest. A cover picture beside such a folder changes nothing."""
    depth = 0
    while len(names := {folder[depth] for folder in folders if len(folder) > depth}) == 1:
        loose = any(len(folder) == depth for folder in folders)
        folders = [folder for folder in folders if len(folder) > depth]
        if is_bare_split(*names) or (loose and any(len(folder) == depth + 1 for folder in folders)):
            break
        depth += 1
    return depth


def _is_plain(name: str) -> bool:
    return bool(split_of(name)) and not beside_split(name)


def _split_places(folders: Collection[Folder]) -> dict[Folder, int]:
    """Return, for each folder that lies in a split, the level that names the split."""
    children = defaultdict[Folder, set[str]](set)
    for folder in folders:
        for level, name in enumerate(folder):
            children[folder[:level]].add(name)
    sure, likely = set[Folder](), set[Folder]()
    for parent, names in children.items():
        named = {name for name in names if split_of(name)}
        plain = set(filter(_is_plain, named))
        kinds, plain_kinds = ({split_of(name) for name in subset} for subset in (named, plain))
        # `train` beside `car` and `plane` is a class, and so are `steam_train` and `freight_train`.
        if len(kinds) > 1 and (2 * len(named) >= len(names) or _are_partners(named)):
            sure |= {(*parent, name) for name in (named if 2 * len(named) >= len(names) else plain or named)}
        elif plain == names and (len(names) > 1 or is_bare_split(*names)) and len(plain_kinds) == 1:
            likely |= {(*parent, name) for name in names}

    def places(splits: set[Folder]) -> dict[Folder, int]:
        levels = {f: next((at for at in range(len(f)) if f[: at + 1] in splits), None) for f in folders}
        return {folder: at for folder, at in levels.items() if at is not None}

    likely -= {split[:at] for split in sure for at in range(len(split))}  # a wrapper that is called `train`
    levels_by_folder = places(sure | likely)
    # A lone `vehicles/train` beside `animals/dog` is no split.
    depth = _wrappers(folders)
    return (
        levels_by_folder
        if sure or all(folder in levels_by_folder for folder in folders if len(folder) > depth)
        else {}
    )


def _are_partners(names: Iterable[str]) -> bool:
    """Whether a training split and a held-out one differ in nothing else, as `seg_train` and `seg_test`."""
    kinds = defaultdict[frozenset[str], set[str]](set)
    for name in names:
        kinds[beside_split(name)].add(split_of(name))
    return any("train" in splits and not splits.isdisjoint(_HELD_OUT) for splits in kinds.values())


def _only_child(folders: Iterable[Folder], depth: int) -> str | None:
    names = {folder[depth] if len(folder) > depth else None for folder in folders}
    return names.pop() if len(names) == 1 else None


def _class(folder: Folder, depth: int) -> str:
    name = folder[depth] if len(folder) > depth else ""
    return "" if "".join(words(name)) in ("unlabeled", "unlabelled", "nolabel", "nolabels") else name


def doubts(layout: Layout, paths: Sequence[str]) -> Iterator[str]:
    """Yield a warning for each way in which the layout might be meant otherwise, with what settles it."""
    has_splits = any(split for split, _ in layout.values())
    trained = [f for f, (split, _) in layout.items() if split in ("train", "unlabeled") or not has_splits]
    common = min(_wrappers(layout), *map(len, layout))
    names = {name for folder in layout for name in folder if split_of(name) == "train"}

    def is_held_out(folder: Folder, at: int) -> bool:
        """Whether a folder seems held out. `test_tube` is a class, unless beside `train_tube` or `tube`."""
        if split_of(name := folder[at]) not in _HELD_OUT:
            return False
        if _is_plain(name) or any(_are_partners([name, partner]) for partner in names):
            return True
        if has_splits:
            return False
        beside = {other[at] for other in layout if other[:at] == folder[:at] and other[at:]} - {name}
        return len(folder) > at + 1 or any(beside_split(name) == beside_split(partner) for partner in beside)

    for folder in sorted(trained):
        if held := [at for at in range(common, len(folder)) if is_held_out(folder, at)]:
            place = "/".join(folder[: held[0] + 1])
            yield (
                f"{place}/ is named like a {split_of(folder[held[0]])} split but is not read as one, so its "
                f"images are trained on. If it is one, put it beside a train/, give "
                f"--exclude {typed_glob(place)}, or list the images in a manifest."
            )
            break
    if not has_splits and any(map(_TRAINING_FILE.search, paths[:: 1 + len(paths) // 5000])):
        for path in filter(_HELD_OUT_FILE.search, paths):
            yield (
                f"Names such as {path} seem to give a split, but only folders and manifests do, so all "
                "images are trained on. Sort them into train/ and test/, or list them in a manifest."
            )
            break
    yield from _doubted_splits(layout)
    yield from _masks(layout, paths)


def _doubted_splits(layout: Layout) -> Iterator[str]:
    places = _split_places(layout)
    tops = sorted({folder[: at + 1] for folder, at in places.items()})
    names = [top[-1] for top in tops]
    if names[1:] and all(map(beside_split, names)) and not _are_partners(names):
        yield (
            f"{tops[0][-1]}/ and {tops[-1][-1]}/ are read as splits. If they are classes, rename them "
            "or list the images in a manifest."
        )
    owners = sorted({top[:-1] for top in tops})
    if len(owners) > 1 and any(layout[f][1] and layout[f][1] not in f[:at] for f, at in places.items()):
        first = "/".join(owners[-1])
        yield (
            f"{len(owners):,} folders, such as {first}/, have splits of their own. They are read as one data "
            f"set, with the classes that lie within the splits. For one alone, give "
            f"--include {typed_glob(first)}."
        )


def _masks(layout: Mapping[Folder, object], paths: Sequence[str]) -> Iterator[str]:
    def is_masks(name: str) -> bool:
        return "".join(words(name)) in _MASKS or "masks" in words(name)

    for name in sorted({name for folder in layout for name in folder if is_masks(name)}):
        if not all(name in folder for folder in layout):
            flag = f"--exclude {typed_glob(name)}"
            yield f"{name}/ seems to hold masks, but they count as images. If so, give {flag}."
            return
    marks = [match[0] for path in paths if (match := _MASK_FILE.search(path))]
    if marks and len(marks) < len(paths):
        yield (
            f"{counted(len(marks), 'file')} named *{marks[0]}* may be masks, but they count as images. "
            f"If so, give --exclude {typed_glob(f'*{marks[0]}*')}."
        )
