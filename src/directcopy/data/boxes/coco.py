"""COCO's JSON, in which a `bbox` is [x, y, width, height] in pixels from the top left."""

import os
import re
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

from pydantic import BaseModel, FiniteFloat, ValidationError

from directcopy.core import progress
from directcopy.core.errors import InputError
from directcopy.data.boxes.cutting_out import image_rows
from directcopy.data.boxes.objects import Frame, Object, require_on_disk
from directcopy.data.collection import SourceRows
from directcopy.data.items import as_items, file_item
from directcopy.data.tables.locating import locate

_LOOKED_FOR = 50  # images, to find their folder


class _Image(BaseModel):
    id: int | str
    file_name: str
    width: float | None = None
    height: float | None = None


class _Annotation(BaseModel):
    image_id: int | str
    category_id: int | str | None = None
    bbox: tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat]
    iscrowd: bool | None = False


class _Category(BaseModel):
    id: int | str
    name: str | int


class _Coco(BaseModel):
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category] = []


def read_coco(file: Path) -> SourceRows:
    require_on_disk(file)
    try:
        coco = _Coco.model_validate_json(file.read_bytes().removeprefix(b"\xef\xbb\xbf"))
    except ValidationError as error:
        fault = error.errors()[0]
        raise InputError(
            f"{file} is not in COCO's format ({'.'.join(map(str, fault['loc'])) or 'the file'}: "
            f"{fault['msg']}). Export it as COCO, with `images` and with `annotations` that have a `bbox`, "
            "or save it as a table."
        ) from error
    ids = {str(image.id) for image in coco.images}
    if not ids or len(ids) < len(coco.images) or any(str(a.image_id) not in ids for a in coco.annotations):
        raise InputError(f"In {file}, each annotation needs exactly one image of its id. Export it again.")
    folder = _image_folder(file, [image.file_name for image in coco.images])
    files = [folder / locate(folder, image.file_name)[0] for image in coco.images]
    paths = [Path(os.path.relpath(image, file.parent)).as_posix() for image in files]
    items = as_items([*map(file_item, files)])
    return image_rows(paths, items, [""] * len(paths), partial(_objects, file, coco))


def _image_folder(file: Path, names: list[str]) -> Path:
    """Find the images: beside the file, in `images`, or in a folder that the file is named after."""
    some = names[:: 1 + len(names) // _LOOKED_FOR]
    roots = [above / name for above in file.parents[:2] for name in ("", "images", "data")]
    named = [root / word for root in roots for word in re.findall(r"[^\W_]+", file.stem)]
    for folders in ([file.parent], named, roots):
        counts = {f.resolve(): sum(bool(locate(f, name)[1]) for name in some) for f in folders if f.is_dir()}
        best = [folder for folder, count in counts.items() if count == max(counts.values()) > len(some) // 2]
        if best[1:] and not os.path.isabs(some[0]):  # noqa: PTH117
            raise InputError(
                f"The images of {file} could be those in {best[0]} or in {best[1]}. Put it beside its own."
            )
        if best:
            return best[0]
    raise InputError(f"Most images of {file} were not found, such as {some[0]}. Put it in their folder.")


def _objects(file: Path, coco: _Coco, frames: Mapping[int, Frame]) -> Iterator[Object]:
    for row, frame in frames.items():
        image = coco.images[row]
        if image.width and image.height and (image.width, image.height) != frame[:2]:
            raise InputError(
                f"{file} says that {image.file_name} is {image.width:g}×{image.height:g}, but it is "
                f"{frame.described()}. Use the image that the boxes were drawn on, with no EXIF orientation "
                "if it was shown without, or leave it out with --exclude."
            )
    rows = {str(coco.images[row].id): row for row in frames}
    names = {str(category.id): str(category.name) for category in coco.categories}
    annotations = [annotation for annotation in coco.annotations if str(annotation.image_id) in rows]
    if crowds := sum(bool(annotation.iscrowd) for annotation in annotations):
        progress.warn(f"Left out {progress.counted(crowds, 'crowd')} of {file.name}: none is one object.")
    if annotations and max(max(annotation.bbox) for annotation in annotations) < 1.5:
        raise InputError(f"The boxes in {file} are fractions, but COCO's are in pixels. Export it again.")
    for annotation in (annotation for annotation in annotations if not annotation.iscrowd):
        row, (x, y, width, height) = rows[str(annotation.image_id)], annotation.bbox
        if not frames[row].holds(edges := (x, y, x + width, y + height)):
            raise InputError(
                f"In {file}, the bbox [{x:g}, {y:g}, {width:g}, {height:g}] is no box within "
                f"{coco.images[row].file_name}, which is {frames[row].described()}. COCO's is [left, top, "
                "width, height] in pixels. Correct it, or leave that image out with --exclude."
            )
        category = "" if annotation.category_id is None else str(annotation.category_id)
        yield Object(row, edges, names.get(category, category))
