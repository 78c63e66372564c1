"""What a calibration keeps of its reference images, to show them as an image's neighbours."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from oodgate.arrays import Array, Ints

_NO_CLASS = -1  # of a false alarm that widened the set


@dataclass(frozen=True, eq=False)
class Gallery:
    """Plain arrays, in the order of the reference images. Byte strings lie end to end."""

    arrays: Mapping[str, Array]

    @classmethod
    def of(cls, names: Iterable[str], labels: Ints | None, thumbnails: list[bytes]) -> "Gallery":
        arrays = _joined("names", [name.encode() for name in names])
        if labels is not None:
            arrays["labels"] = labels.astype(np.int32)
        return cls(arrays | (_joined("thumbnails", thumbnails) if thumbnails else {}))

    def extended(self, names: list[str]) -> "Gallery":
        """With further images, which have neither a class nor a thumbnail."""
        arrays = dict(self.arrays)
        for kind, pieces in (
            ("names", [x.encode() for x in names]),
            ("thumbnails", [b""] * len(names)),
        ):
            if kind in arrays:
                more, ends = _joined(kind, pieces), f"{kind}.ends"
                arrays[ends] = np.append(arrays[ends], arrays[kind].size + more[ends])
                arrays[kind] = np.append(arrays[kind], more[kind])
        if "labels" in arrays:
            arrays["labels"] = np.append(arrays["labels"], np.full(len(names), _NO_CLASS, np.int32))
        return Gallery(arrays)

    @property
    def has_thumbnails(self) -> bool:
        return "thumbnails" in self.arrays

    def fits(self, images: int, classes: int) -> bool:
        """Whether every row can be looked up."""
        needed = {"labels"} & self.arrays.keys()
        needed |= {f"{kind}.ends" for kind in ("names", "thumbnails") if kind in self.arrays}
        columns = [self.arrays.get(name, np.empty(0)) for name in needed]
        labels = self.arrays.get("labels", np.empty(0))
        return all(x.shape == (images,) and x.dtype.kind == "i" for x in columns) and bool(
            ((labels >= _NO_CLASS) & (labels < classes)).all()
        )

    @property
    def labels(self) -> Ints:
        """Of the images that have a class."""
        labels: Ints = self.arrays.get("labels", np.empty(0, dtype=int))
        return labels.compress(labels != _NO_CLASS)

    def name(self, row: int) -> str | None:
        return self._piece("names", row).decode(errors="replace") or None

    def label(self, row: int) -> int | None:
        label = int(self.arrays["labels"][row]) if "labels" in self.arrays else _NO_CLASS
        return None if label == _NO_CLASS else label

    def thumbnail(self, row: int) -> bytes | None:
        """A JPEG file."""
        return self._piece("thumbnails", row) or None

    def _piece(self, kind: str, row: int) -> bytes:
        if kind not in self.arrays:
            return b""
        ends = self.arrays[f"{kind}.ends"]
        return self.arrays[kind].ravel()[ends[row - 1] if row else 0 : ends[row]].tobytes()


def _joined(kind: str, pieces: list[bytes]) -> dict[str, Array]:
    ends = np.cumsum([len(piece) for piece in pieces], dtype=np.int64)
    return {kind: np.frombuffer(b"".join(pieces), np.uint8), f"{kind}.ends": ends}
