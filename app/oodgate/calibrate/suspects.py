"""Finding the outliers in a folder of normal images. One among the references hides its whole kind.

Outliers are often like each other, so the nearest neighbour does not show them. Each view below
looks past a few of them. Their sum is a suspicion, in robust standard deviations of the folder's.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np

from oodgate.arrays import Bools, Floats, Ints, in_chunks, unit_length
from oodgate.features.extraction import Extracted
from oodgate.features.lookalikes import described_by, embed, group_bursts, is_appearance
from oodgate.features.models import Outputs
from oodgate.scores import geometry
from oodgate.scores.discriminant import Discriminant, has_spread
from oodgate.scores.patches import patch_directions
from oodgate.zoo.spec import FIRST_LOOK, Zoo

SUSPECT_ABOVE = 3.5  # the usual cut for a median and a MAD. Clean folders have 1 to 5% past it

MOST_SEARCHED = 20_000
"""Calibration seeks none among more images, for the memory that it would take. An audit does."""

FindSuspects = Callable[[Ints], Bools]
"""For these rows, which are suspects among them. No other row has a say."""

_CROWD = 0.05  # the share of a class that may be outliers of one kind
_SMALL_CLASS = 5  # other scenes of its class, under which an image is compared with all classes
_MOST_COMPARED = 3000
_PATCHES, _PATCHED_IMAGES, _TOP = 1024, 300, 0.01
_PARTS = 3
_MOST_SUSPECTS = 0.1
_LONG_BURST, _LONG_SHARE = 8, 0.04  # as suspects, such frames would spend nearly all of alpha
_NAMED = 10


class Suspicion:
    """For images in a random order. Look-alikes share a group, and do not vouch for each other."""

    def __init__(
        self, outputs: Outputs, labels: Ints | None, groups: Ints, folds: Ints | None = None
    ) -> None:
        """With `folds`, it can be asked about any of them, and the others have no say."""
        self._vectors, self._labels, self._groups = described_by(outputs), labels, groups
        self._folds = np.zeros(len(groups), dtype=int) if folds is None else folds
        self._by_class, self._matches = labels is not None and has_spread(labels), None
        patches = next((x for x in outputs.values() if x.ndim == 4), None)
        if patches is not None and not self._by_class and len(groups) <= _MOST_COMPARED:
            self._matches = _best_matches(patches, groups, self._folds)

    def of(self, rows: Ints) -> Floats:
        vectors = content({name: x[rows] for name, x in self._vectors.items()})
        labels = self._labels[rows] if self._labels is not None and self._by_class else None
        views = [_from_the_crowd(vectors, labels, self._groups[rows])]
        if labels is not None:
            views.append(_from_own_class(vectors, labels, self._groups[rows]))
        if self._matches is not None:
            best = np.sort(self._matches[np.ix_(np.unique(self._folds[rows]), rows)].max(axis=0))
            views.append(1 - best[:, : max(1, round(_TOP * best.shape[1]))].mean(axis=1))
        return _robust(np.sum([_robust(x) for x in views], axis=0))

    def suspects(self, rows: Ints) -> Bools:
        """For a calibration. What makes up a class, or fills a long burst, is meant to be there."""
        suspects = are_suspects(self.of(rows))
        if not suspects.any():
            return suspects
        if self._labels is not None:
            own = self._labels[rows]
            suspects &= (2 * np.bincount(own, suspects) <= np.bincount(own))[own]
        bursts = group_bursts(embed({name: x[rows] for name, x in self._vectors.items()}))
        return suspects & (np.bincount(bursts)[bursts] < max(_LONG_BURST, _LONG_SHARE * len(rows)))


def without_tiles(zoo: Zoo, outputs: Outputs) -> Outputs:
    """For `Suspicion`, which holds a number for every patch of every image."""
    others = {*zoo.tiled, FIRST_LOOK}
    return {name: x for name, x in outputs.items() if name.partition("/")[0] not in others}


def are_suspects(suspicions: Floats) -> Bools:
    """A tenth at most: more than that are a kind of normal image."""
    suspects: Bools = suspicions > max(
        SUSPECT_ABOVE, float(np.quantile(suspicions, 1 - _MOST_SUSPECTS))
    )
    return suspects


def no_suspects(rows: Ints) -> Bools:
    return np.zeros(len(rows), dtype=bool)


def describe_suspects(images: Extracted, suspects: Bools, in_table: bool) -> list[str]:
    names = sorted(images.files.short_name(images.paths[row]) for row in np.flatnonzero(suspects))
    if not names:
        return []
    more = f" and {len(names) - _NAMED:,} more" if names[_NAMED:] else ""
    table = "They still count as calibration images, so that alpha holds. " if in_table else ""
    return [
        f"Left out of the reference images, as suspects: {', '.join(names[:_NAMED])}{more}. {table}"
        "Look at them with `oodgate audit`, and remove those that are outliers."
    ]


def content(outputs: Outputs) -> Floats:
    """What the models see in each image, as one standardised vector."""
    vectors = described_by(outputs)
    parts = [x for name, x in vectors.items() if not is_appearance(name)] or list(vectors.values())
    joined = np.hstack([unit_length(x) for x in parts])
    return geometry.standardised(joined, geometry.standardising(joined))


def _from_the_crowd(vectors: Floats, labels: Ints | None, groups: Ints) -> Floats:
    """The distance within which a twentieth of an image's class lies."""
    others, found = slice(_MOST_COMPARED), []
    squares = geometry.squared_lengths(vectors[others])
    for rows in in_chunks(len(vectors)):
        counted = groups[rows, None] != groups[others]
        if labels is not None:
            own = counted & (labels[rows, None] == labels[others])
            counted = np.where(own.sum(axis=1, keepdims=True) >= _SMALL_CLASS, own, counted)
        distances = geometry.squared_distances(vectors[rows], vectors[others], squares)
        ordered = np.sort(np.where(counted, distances, distances.max()))
        found.append(ordered[np.arange(len(ordered)), (_CROWD * counted.sum(axis=1)).astype(int)])
    reach: Floats = np.sqrt(np.concatenate(found))
    return reach


def _from_own_class(vectors: Floats, labels: Ints, groups: Ints) -> Floats:
    """Along the directions that tell classes apart, as they are found without the image."""
    found = np.full(len(labels), np.nan)
    for rows, distances in to_classes(vectors, labels, groups):
        found[rows] = distances[np.arange(len(rows)), labels[rows]]
    known = np.isfinite(found)
    return np.where(known, found, np.median(found[known]) if known.any() else 0)


def to_classes(vectors: Floats, labels: Ints, groups: Ints) -> Iterator[tuple[Ints, Floats]]:
    """Rows, and their distances to each class. It is infinite to one that has no other images."""
    parts = np.unique(groups, return_inverse=True)[1] % _PARTS
    for part in np.unique(parts):
        rest = np.flatnonzero(parts != part)[: Discriminant.most_images]
        if has_spread(labels[rest]):
            state = Discriminant().fit(vectors[rest], labels[rest])
            squares, own = geometry.squared_lengths(state["points"]), np.flatnonzero(parts == part)
            for rows in (own[chunk] for chunk in in_chunks(len(own))):
                placed = Discriminant().placed(vectors[rows], state)
                distances = np.full((len(rows), labels.max() + 1), np.inf)
                distances[:, np.unique(labels[rest])] = geometry.squared_distances(
                    placed, state["points"], squares
                )
                yield rows, np.sqrt(distances)


def _best_matches(patches: Floats, groups: Ints, folds: Ints) -> Floats:
    """Each patch's best cosine in each fold's part of a bank, (folds, images, patches).

    The bank is small and random, so that a rare flaw is seldom in it.
    """
    random, sample = np.random.default_rng(0), np.asarray(patches[:_PATCHED_IMAGES])
    owners, rows, columns = (random.integers(0, size, _PATCHES) for size in sample.shape[:3])
    owners = owners[np.argsort(folds[owners], kind="stable")]
    bank = patch_directions(sample[owners, rows, columns])
    numbers, starts = np.unique(folds[owners], return_index=True)
    found = np.full((folds.max() + 1, len(groups), math.prod(sample.shape[1:3])), -1, np.float32)
    for chunk in in_chunks(len(groups), 32):
        for row, image in enumerate(np.asarray(patches[chunk]), start=chunk.start):
            products = patch_directions(image) @ bank.T
            products[:, groups[owners] == groups[row]] = -1
            found[numbers, row] = np.maximum.reduceat(products, starts, axis=1).T
    return found


def _robust(values: Floats) -> Floats:
    offsets = values - np.median(values)
    scaled: Floats = offsets / max(1.4826 * np.median(np.abs(offsets)), 1e-6)
    return scaled
