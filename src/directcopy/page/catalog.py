"""The images that a project has today, each known by its content."""

import base64
import hashlib
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from directcopy.data import Collection
from directcopy.data.checksums import checksum, checksums, find_by_content, pixel_checksums
from directcopy.data.items import Item, Region, Unreadable, file_item, parse_region
from directcopy.data.labels.labels import note
from directcopy.data.sources.memory import SOURCE
from directcopy.data.tables.locating import spellings
from directcopy.encoder.embedding.embeddings import Embeddings
from directcopy.encoder.spec import Spec

# An image's `checksum`, its `tile` side as text, a hash of its `pixels`, and for each of its `copies` the
# path, found_in and group.
Place = dict[str, Any]


def short_hash(text: str) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(text.encode(errors="surrogatepass")).digest()[:9]).decode()


class Catalog:
    """An image's id comes from its file's checksum and its place within the file. Exact copies share one.

    `collection` begins with the images of `data`. Any others were labelled elsewhere. `embedded` begins with
    the same images, or with their tiles.
    """

    def __init__(self, data: Collection, collection: Collection, embedded: Embeddings, spec: Spec) -> None:
        self._pixels = _pixel_hashes(collection, embedded, spec)
        self.data, self.collection, self._checksums = data, collection, checksums(collection)
        self.source = "" if data.source == SOURCE else data.source.as_posix()
        self._regions: list[Region | None] = collection.items["region"].tolist()
        self.ids = [
            short_hash(f"{content or path}{region.name('') + self._tile(region) if region else ''}")
            for content, path, region in zip(self._checksums, collection.paths, self._regions, strict=True)
        ]
        self.listing = short_hash("".join(self.ids))  # changes whenever a number means another image
        self.numbers: dict[str, list[int]] = {}
        for number, image in enumerate(self.ids):
            self.numbers.setdefault(image, []).append(number)

    def place(self, image: str) -> Place:
        first = (numbers := self.numbers[image])[0]
        tile, copies = self._tile(self._regions[first]), [self.copy(number) for number in numbers]
        return {
            "checksum": self._checksums[first],
            "tile": tile,
            "pixels": self._pixels[first],
            "copies": copies,
        }

    def places(self) -> Iterable[tuple[str, Place]]:
        return ((image, self.place(image)) for image in self.numbers)

    def find(self, rows: Sequence[Mapping[str, str]], folder: Path) -> list[str | None]:
        """Return the id of the image that each row of a table in `folder` means, or None if it is absent."""
        if not rows:
            return []
        paths, contents = ([row.get(title, "") for row in rows] for title in ("path", "checksum"))
        ids: list[str | None] = []
        numbers = find_by_content(self.data, paths, contents)
        if None in numbers and len(self.collection) > len(self.data):
            others = find_by_content(self.collection, paths, contents)
            numbers = [
                other if number is None else number for number, other in zip(numbers, others, strict=True)
            ]
        for row, number in zip(rows, numbers, strict=True):
            if number is None and not row.get("checksum"):
                number = self._typed(row["path"], folder)
            tile = row.get("tile", "").removesuffix(".0")
            is_same = number is not None and tile in ("", self._tile(self._regions[number]))
            ids.append(self.ids[number] if is_same and number is not None else None)
        return ids

    def find_saved_again(self, place: Place) -> str | None:
        """Return the image that has the pixels of an absent one, as after a photo program adds a keyword.

        Under another path only a whole image counts, and only if it is the one with those pixels.
        """
        numbers = self._by_pixels.get(place.get("pixels", ""), [])
        paths = {path for path, _, _ in place["copies"]}
        if in_place := [number for number in numbers if self.copy(number)[0] in paths]:
            return self.ids[in_place[0]]
        is_alone = len({self.ids[number] for number in numbers}) == 1
        return self.ids[numbers[0]] if is_alone and not self._regions[numbers[0]] else None

    def require_unchanged(self, item: Item) -> None:
        """Raise `Unreadable` if another picture has taken an image's file since the command started."""
        if item.is_on_disk and not item.raw:
            now = file_item(item.file)
            if now.length and now.key != item.whole.key:
                rows = np.flatnonzero(self.collection.items["file"] == item.file)
                if checksum(now) not in ("", self._checksums[rows[0]]):
                    raise Unreadable("has changed since the command started. Start it again to see it")

    @staticmethod
    def _tile(region: Region | None) -> str:
        return str(region.side) if region and region.corner else ""

    def copy(self, number: int) -> list[str]:
        """An image that lies within no data has an absolute path, which holds wherever the table is kept."""
        path, groups = self.collection.paths[number], self.collection.groups
        found_in = self.source if number < len(self.data) else str(note(self.collection, "found_in")[number])
        if not found_in and (file := self.collection.items["file"][number]):
            path = (self._regions[number] or Region()).name(file)
        return [path, found_in, "" if groups is None else str(groups[number])]

    def _typed(self, path: str, folder: Path) -> int | None:
        """People also type a path from the table's folder, or a bare name, which counts if it is unique."""
        names = [*spellings(path), str((folder / spellings(path)[0].replace("\0", "")).resolve())]
        return next((self._by_name[name] for name in names if name in self._by_name), None)

    @cached_property
    def _by_pixels(self) -> dict[str, list[int]]:
        numbers: dict[str, list[int]] = {}
        for number, pixels in enumerate(self._pixels):
            if pixels:
                numbers.setdefault(pixels, []).append(number)
        return numbers

    @cached_property
    def _by_name(self) -> dict[str, int | None]:
        numbers: dict[str, int | None] = {}
        for number, (path, file) in enumerate(
            zip(self.collection.paths, self.collection.items["file"], strict=True)
        ):
            for name in {file, PurePosixPath(path).name, PurePosixPath(path).stem}:
                numbers[name] = None if name in numbers else number
        return numbers


def _pixel_hashes(images: Collection, embedded: Embeddings, spec: Spec) -> list[str]:
    """Return a hash of each image's size and of what the network saw of it, or "" if that is nothing."""
    hashes = pixel_checksums(spec.size, spec.format, embedded.digests, embedded.sizes)
    if not embedded.collection.reading.tile or images is embedded.collection:
        return hashes[: len(images)]
    tiles: dict[str, list[tuple[object, str]]] = {}
    for path, value in zip(embedded.paths, hashes, strict=True):
        file, tile = parse_region(path)
        if tile:
            tiles.setdefault(tile._replace(corner=None).name(file), []).append((tile.corner, value))
    return [f"t{short_hash(str(tiles[path]))}" if path in tiles else "" for path in images.paths]
