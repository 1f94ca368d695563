"""Images that are copies of one another: resized, compressed, brightened, cropped, turned or mirrored.

The pixels decide. Vectors only suggest where to look for crops, so a poor encoder cannot invent a copy.
`find_lookalikes` searches a whole collection in small versions. `sort_out` then compares the few that it
found in full detail.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from scipy.fft import dctn
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor
from torch.nn.functional import normalize

from directcopy.tasks.explore.duplicates import alignment, differences
from directcopy.vectors.arrays import Rows, gram, seeded_rows
from directcopy.vectors.neighbours import Nearest, nearest, nearest_others

NEIGHBOURS = 12
LOOK_SIDE = 64
_FEWEST_TO_GENERALISE = 20
# Correlations. Edges must agree too, because images that share only their lighting agree in tone.
_ALIKE_TONES, _ALIKE_EDGES, _SAME_EDGES = 0.98, 0.95, 0.995
_CLOSER_THAN_CROWD = 4
_STRANGERS, _MOST_SIFTED = 1000, 5000  # images
_WORTH_A_LOOK, _SAME_PICTURE = 0.85, 0.93
_TRIED_NEIGHBOURS, _MOST_TRIED_PAIRS = 4, 20_000
_MINIATURE = 32  # pixels
_WAVES = 12  # along each side of a sketch
_TRIED_KEEPERS = 2  # of those with the closest miniatures, and as many that an image may be cut from
_WHOLE = 0.95  # a box with less of the area is a crop

# Rows to grey images (n, LOOK_SIDE, LOOK_SIDE).
Look = Callable[[np.ndarray], np.ndarray]


class Lookalikes(NamedTuple):
    groups: list[list[int]]  # the rows of each group of two or more, the largest group first
    wholes: dict[int, list[int]]  # for an image that seems to be a crop, the images that it may be cut from


def find_lookalikes(
    sketches: Rows, digests: np.ndarray, similar: Nearest | None = None, look: Look | None = None
) -> Lookalikes:
    """Group the images that look alike, by their `sketches`, uint8 (N, bands, 16, 16), and pixel hashes.

    Given each image's `similar` others and a way to `look` at images, it also finds crops, turned copies and
    mirror images, and checks pairs in finer detail.
    """
    _, distinct, copy_of = np.unique(digests, return_index=True, return_inverse=True)
    small = torch.from_numpy(sketches[distinct])
    pairs, wholes = _alike_sketches(small), dict[int, list[int]]()
    if similar is not None and look is not None and len(distinct) > 1:
        others = copy_of[similar.rows[distinct]]
        suggested = _suggested(others, similar.similarity[distinct])
        pairs, crops = _confirmed(pairs, suggested, others[:, -1], small, lambda rows: look(distinct[rows]))
        pairs = np.concatenate([pairs, _turned_pairs(small)])
        for whole, part in crops.tolist():
            wholes.setdefault(part, []).append(int(distinct[whole]))
    graph = coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(len(distinct),) * 2)
    members: dict[int, list[int]] = {}
    for row, group in enumerate(connected_components(graph, directed=False)[1][copy_of].tolist()):
        members.setdefault(group, []).append(row)
    return Lookalikes(
        sorted((rows for rows in members.values() if len(rows) > 1), key=len, reverse=True),
        {row: wholes[image] for row, image in enumerate(copy_of.tolist()) if image in wholes},
    )


def sort_out(
    ranked: Sequence[int], wholes: dict[int, list[int]], read: Callable[[int], np.ndarray | None]
) -> list[dict[int, bool]]:
    """Divide lookalikes, given in the order in which one would keep them, into groups of true copies.

    A group maps rows to whether they are crops. Its first image shows all that each of the others does, so no
    chain of small differences can join two images. `read` gives an image as `differences.contained` takes it.
    """
    read = lru_cache(2 * _TRIED_KEEPERS + 2)(read)
    groups: list[dict[int, bool]] = []
    group_of: dict[int, int] = {}
    miniatures = np.zeros((len(ranked), _MINIATURE, _MINIATURE, 3), np.float32)  # one for each group

    def joined(row: int, image: np.ndarray, number: int, may_lead: bool) -> bool:
        if (kept := read(first := next(iter(groups[number])))) is None:
            return False
        if match := differences.contained(kept, image):
            groups[number][row] = match.area < _WHOLE
        # The larger file may be the one that has lost its colours or its highlights.
        elif may_lead and _may_be_poorer(kept, image) and (match := differences.contained(image, kept)):
            groups[number] = {row: False, first: match.area < _WHOLE}
        return bool(match)

    for row in ranked:
        if (image := read(row)) is None:
            continue
        bands = [0, image.shape[2] // 2, -1]
        miniature = differences.resized(image, (_MINIATURE, _MINIATURE))[..., bands]
        miniature = (miniature - miniature.mean()) / (miniature.std() + 1e-6)
        known = miniatures[: len(groups)]
        turned = [np.rot90(each, turns) for each in (miniature, miniature[:, ::-1]) for turns in range(4)]
        closeness = np.tensordot(known, np.stack(turned, -1), 3).max(1)
        closest = np.argsort(-closeness, kind="stable")[:_TRIED_KEEPERS].tolist()
        linked = dict.fromkeys(group_of[whole] for whole in wholes.get(row, ()) if whole in group_of)
        for number in dict.fromkeys([*list(linked)[:_TRIED_KEEPERS], *closest]):
            if joined(row, image, number, may_lead=number == closest[0] and len(groups[number]) == 1):
                break
        else:
            number = len(groups)
            miniatures[number] = miniature
            groups.append({row: False})
        group_of[row] = number
    return groups


def _may_be_poorer(one: np.ndarray, other: np.ndarray) -> bool:
    """Return whether `one` has the size of `other`, but fewer bands or more values that are clipped."""
    clipped = (one < 3).mean() > (other < 3).mean() or (one > 252).mean() > (other > 252).mean()
    return one.shape[:2] == other.shape[:2] and bool(clipped or one.shape[2] < other.shape[2])


def near_copies(sketches: Rows, digests: np.ndarray) -> np.ndarray:
    """Number the images so that near-copies, such as the frames of a burst, share a number.

    It doubts less than `find_lookalikes`: a long burst is a crowd too, and a false pair costs little.
    """
    _, distinct, copy_of = np.unique(digests, return_index=True, return_inverse=True)
    if len(distinct) < 2:
        return copy_of
    small = torch.from_numpy(sketches[distinct])
    outlines = _outlines(small)
    rows = _may_have_copies(outlines) if len(small) <= _MOST_SIFTED else None
    if rows is not None and not len(rows):
        return copy_of
    neighbours = nearest_others(outlines, NEIGHBOURS, rows)
    pairs = _near_pairs(small, outlines, np.arange(len(small)) if rows is None else rows, neighbours)
    graph = coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(len(small),) * 2)
    return connected_components(graph, directed=False)[1][copy_of]


def _may_have_copies(outlines: Tensor) -> np.ndarray:
    """Return the rows that are close to another in a quarter of their columns, as any copy must be."""
    part = normalize(outlines)[:, ::4].contiguous()
    squares = part.square().sum(1)
    squared_distances = gram(part).mul_(-2).add_(squares).fill_diagonal_(torch.inf).amin(1) + squares
    return np.flatnonzero(squared_distances <= 2 * (1 - _ALIKE_EDGES) + 1e-4)


def have_near_copies(sketches: Rows, asked: np.ndarray, among: np.ndarray) -> np.ndarray:
    """Return, for each of the rows `asked`, whether one of the rows `among` is a near-copy of it."""
    small = torch.from_numpy(sketches[np.concatenate([among, asked])])
    outlines, own = _outlines(small), np.arange(len(among), len(small))
    neighbours = nearest(outlines[: len(among)], outlines[own], 1, fast=True)
    return np.isin(own, _near_pairs(small, outlines, own, neighbours)[:, 0])


def _near_pairs(small: Tensor, outlines: Tensor, rows: np.ndarray, neighbours: Nearest) -> np.ndarray:
    """Pair each row with those neighbours that are far nearer to it than other images of its kind."""
    ones, places = np.nonzero(neighbours.similarity >= _ALIKE_EDGES)
    pairs, similarity = (
        np.stack([rows[ones], neighbours.rows[ones, places]], axis=1),
        neighbours.similarity[ones, places],
    )
    if len(pairs) and len(small) >= _FEWEST_TO_GENERALISE:
        suspects, at = np.unique(pairs[:, 0], return_inverse=True)
        sample = outlines[seeded_rows(len(small), _STRANGERS)]
        stranger = nearest(sample, outlines[suspects], max(NEIGHBOURS, len(sample) // 20)).similarity[at, -1]
        pairs = pairs[similarity >= np.minimum(1 - (1 - stranger) / _CLOSER_THAN_CROWD, _SAME_EDGES)]
    return pairs[_alike_rows(small, pairs)]


def _alike_rows(small: Tensor, pairs: np.ndarray) -> np.ndarray:
    blocks = torch.from_numpy(pairs).split(1024)
    return torch.cat([_alike(small[block[:, 0]], small[block[:, 1]]) for block in blocks]).numpy()


def _outlines(small: Tensor) -> Tensor:
    outlines = torch.cat([_edges(block.float().mean(1, keepdim=True)) for block in small.split(1024)])
    if len(outlines) >= _FEWEST_TO_GENERALISE:
        # What all images share, such as a microscope's vignette, is no sign of a copy.
        background = normalize(outlines.mean(0), dim=0)
        outlines.addr_(outlines @ background, background, alpha=-1)
    return outlines


def _alike_sketches(small: Tensor) -> np.ndarray:
    """Return the pairs of rows (n, 2) whose tones agree, and whose outlines agree unusually well."""
    outlines, many = _outlines(small), len(small) >= _FEWEST_TO_GENERALISE
    similarity, rows = nearest_others(outlines, NEIGHBOURS)
    # Nor is it enough to be one of a crowd, such as a catalogue's trousers.
    needed = 1 - (1 - similarity[:, -1:]) / _CLOSER_THAN_CROWD if many else 0
    ones, places = np.nonzero(similarity >= np.clip(needed, _ALIKE_EDGES, _SAME_EDGES))
    pairs = np.stack([ones, rows[ones, places]], axis=1)
    return np.unique(np.sort(pairs[_alike_rows(small, pairs)]), axis=0)


def _turned_pairs(small: Tensor) -> np.ndarray:
    """Return the pairs of rows whose outlines agree only once one of the two is turned or mirrored."""
    similarity, rows = nearest_others(
        torch.cat([_unturned(block) for block in small.split(1024)]), NEIGHBOURS
    )
    crowd = 1 - similarity[:, -1:] if len(small) >= _FEWEST_TO_GENERALISE else 1
    ones, places = np.nonzero(1 - similarity <= crowd / _CLOSER_THAN_CROWD)
    pairs = np.unique(np.sort(np.stack([ones, rows[ones, places]], axis=1)), axis=0)
    kept = []
    for block in torch.from_numpy(pairs).split(1024):
        one, other = small[block[:, 0]], small[block[:, 1]]
        turned = (each.rot90(turns, (2, 3)) for each in (other, other.flip(3)) for turns in range(4))
        kept.append(torch.stack([_alike(one, each) for each in turned]).any(0) & ~_alike(one, other))
    return pairs[torch.cat(kept).numpy()]


def _unturned(small: Tensor) -> Tensor:
    """Describe images by their cosine transform's magnitudes, sorted so that no turn or mirror shows."""
    waves = torch.from_numpy(dctn(small.float().mean(1).numpy(), axes=(1, 2), norm="ortho"))
    waves = waves.abs()[:, :_WAVES, :_WAVES] * (torch.arange(_WAVES)[:, None] + torch.arange(_WAVES))
    return waves.maximum(waves.mT).triu().add(waves.minimum(waves.mT).tril(-1)).flatten(1)


def _edges(images: Tensor) -> Tensor:
    return torch.cat([images.diff(dim=2).flatten(1), images.diff(dim=3).flatten(1)], dim=1)


def _alike(ones: Tensor, others: Tensor) -> Tensor:
    def cosine(a: Tensor, b: Tensor) -> Tensor:
        return (normalize(a.flatten(1)) * normalize(b.flatten(1))).sum(1)

    a, b = (x.float() - x.float().mean((1, 2, 3), keepdim=True) for x in (ones, others))
    return (cosine(a, b) >= _ALIKE_TONES) & (cosine(_edges(a), _edges(b)) >= _ALIKE_EDGES)


def _suggested(others: np.ndarray, similarity: np.ndarray) -> np.ndarray:
    """Return pairs of neighbours, beginning with those that stand out most from their crowd."""
    distance = (1 - similarity[:, :_TRIED_NEIGHBOURS]) / (1 - similarity[:, -1:]).clip(min=1e-9)
    ones, places = np.unravel_index(np.argsort(distance, axis=None, kind="stable"), distance.shape)
    pairs = np.sort(np.stack([ones, others[ones, places]], axis=1))
    pairs = pairs[pairs[:, 0] != pairs[:, 1]]
    return pairs[np.sort(np.unique(pairs, axis=0, return_index=True)[1])]


def _confirmed(
    alike: np.ndarray, suggested: np.ndarray, crowd: np.ndarray, small: Tensor, look: Look
) -> tuple[np.ndarray, np.ndarray]:
    """Return the pairs (whole, part) that show one picture, and those in which the part is a crop.

    `crowd` names, for each row, an image that is like it but presumably no copy.
    """
    batches = [_same_picture(alike, crowd, small, look)]
    # The first pairs are always tried, and later ones for as long as they still turn out to be copies.
    for at in range(0, len(suggested), 2000):
        batches.append(_same_picture(suggested[at : at + 2000], crowd, small, look))
        if at + 2000 >= _MOST_TRIED_PAIRS and len(batches[-1][0]) < 10:
            break
    pairs, areas = map(np.concatenate, zip(*batches, strict=True))
    return pairs, pairs[areas < _WHOLE]


def _same_picture(
    pairs: np.ndarray, crowd: np.ndarray, small: Tensor, look: Look
) -> tuple[np.ndarray, np.ndarray]:
    kept, areas = [pairs[:0]], [np.empty(0)]
    for at in range(0, len(pairs), 128):
        some = pairs[at : at + 128]
        both = np.concatenate([some, some[:, ::-1]])
        aligned = alignment.search(*small[both.T].float().mean(2))
        best = aligned.agreement.view(2, -1).argmax(0).numpy() * len(some) + np.arange(len(some))
        best = best[aligned.agreement.numpy()[best] >= _WORTH_A_LOOK]
        some, aligned = (
            both[best],
            _refined(both[best], alignment.Alignment(*(each[best] for each in aligned)), look),
        )
        agreement = aligned.agreement.numpy()
        same = agreement >= _SAME_PICTURE
        # Solar cells, or a catalogue's trousers, all look nearly alike: a copy must be far closer than that.
        doubted = np.flatnonzero(same & (agreement < _SAME_EDGES))
        if len(doubted) and len(small) >= _FEWEST_TO_GENERALISE:
            control = np.stack([crowd[some[doubted, 1]], some[doubted, 1]], axis=1)
            usual = _refined(control, alignment.search(*small[control.T].float().mean(2)), look).agreement
            same[doubted] = 1 - agreement[doubted] <= (1 - usual.numpy()) / _CLOSER_THAN_CROWD
        kept.append(some[same])
        areas.append((aligned.down.diff() * aligned.across.diff())[:, 0].numpy()[same])
    return np.concatenate(kept), np.concatenate(areas)


def _refined(pairs: np.ndarray, rough: alignment.Alignment, look: Look) -> alignment.Alignment:
    if not len(pairs):
        return rough
    rows, places = np.unique(pairs.T, return_inverse=True)
    wholes, parts = torch.from_numpy(look(rows)).float()[places.reshape(2, -1)]
    return alignment.refine(wholes, parts, rough)
