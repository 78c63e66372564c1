"""What a calibration keeps of its reference images, to show them as an image's neighbours."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from oodgate.arrays import Array, Ints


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
            ((labels >= 0) & (labels < classes)).all()
        )

    @property
    def labels(self) -> Ints:
        """Empty if the images have no classes."""
        return self.arrays.get("labels", np.empty(0, dtype=int))

    def name(self, row: int) -> str | None:
        return self._piece("names", row).decode(errors="replace") or None

    def label(self, row: int) -> int | None:
        return int(self.arrays["labels"][row]) if "labels" in self.arrays else None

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
