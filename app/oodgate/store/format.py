"""A calibration, and its one file: safetensors, with a JSON manifest in the header.

calibration_store/README.md describes the format. A file's id is the start of its SHA-256.
"""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated

import numpy as np
import safetensors.numpy
from pydantic import Field, PositiveFloat, PositiveInt, ValidationError

from oodgate.arrays import Array, Floats
from oodgate.errors import CalibrationError
from oodgate.schema import Record, explain
from oodgate.scores import State
from oodgate.stats.budget import false_alarm_range
from oodgate.store.gallery import Gallery
from oodgate.zoo.extraction import HASH_BYTES
from oodgate.zoo.models import Fingerprint, Outputs
from oodgate.zoo.spec import Zoo

FORMAT = 1
HEADER_BYTES = 8 * 2**20  # holds the manifest, even with 100,000 class names


class Manifest(Record):
    zoo: Zoo
    models: dict[str, Fingerprint]
    weights: dict[str, PositiveFloat]
    """By detector. They average 1."""
    alpha: Annotated[float, Field(gt=0, lt=1)]
    """The budget that the split and the weights were planned for."""
    reference_images: PositiveInt
    calibration_images: PositiveInt
    independent_images: PositiveInt
    """What the calibration images are worth, given the near-duplicates among them."""
    classes: tuple[str, ...] = ()
    seed: int
    parent: str | None = None
    """The calibration that this one was recalibrated from."""

    @property
    def backbones(self) -> object:
        """Equal for two calibrations that can share their loaded models."""
        return self.models, [(x.needed, x.outputs) for x in self.zoo.models.values()]

    def false_alarm_range(self, alpha: float) -> tuple[float, float]:
        return false_alarm_range(alpha, self.calibration_images, self.independent_images)


@dataclass(frozen=True, eq=False)
class Calibration:
    manifest: Manifest
    states: Mapping[str, State]
    """What each detector and head learnt from the reference images."""
    scores: Floats
    """The calibration images' scores, with the zoo's `columns`."""
    reference_hashes: frozenset[bytes]
    calibration_hashes: frozenset[bytes]
    probes: tuple[bytes, ...]
    """A few generated image files."""
    probe_outputs: Outputs
    """What the models made of the probes."""
    gallery: Gallery = field(default_factory=lambda: Gallery({}))

    @cached_property
    def id(self) -> str:
        return id_of(self.to_bytes())

    def to_bytes(self) -> bytes:
        arrays: dict[str, Array] = {
            "scores": self.scores,
            "hashes:reference": _pack(self.reference_hashes),
            "hashes:calibration": _pack(self.calibration_hashes),
        }
        arrays |= {f"probe:{i}": np.frombuffer(x, np.uint8) for i, x in enumerate(self.probes)}
        arrays |= {f"output:{name}": x for name, x in self.probe_outputs.items()}
        arrays |= {f"gallery:{name}": x for name, x in self.gallery.arrays.items()}
        for owner, state in self.states.items():
            arrays |= {f"state:{owner}:{name}": x for name, x in state.items()}
        header = json.dumps({"format": FORMAT} | self.manifest.model_dump(mode="json"))
        arrays = {name: np.ascontiguousarray(x) for name, x in arrays.items()}
        return safetensors.numpy.save(arrays, metadata={"oodgate": header})

    @classmethod
    def from_bytes(cls, data: bytes) -> "Calibration":
        manifest = read_manifest(data)
        try:
            arrays = safetensors.numpy.load(data)
            states: dict[str, dict[str, Array]] = {}
            for key, array in _section(arrays, "state").items():
                owner, name = key.split(":")
                states.setdefault(owner, {})[name] = array
            calibration = cls(
                manifest=manifest,
                states=states,
                scores=arrays["scores"],
                reference_hashes=_unpack(arrays["hashes:reference"]),
                calibration_hashes=_unpack(arrays["hashes:calibration"]),
                probes=tuple(x.tobytes() for x in _section(arrays, "probe").values()),
                probe_outputs=_section(arrays, "output"),
                gallery=Gallery(_section(arrays, "gallery")),
            )
        except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
            raise CalibrationError(f"the calibration's arrays are damaged: {error}") from error
        expected = (manifest.calibration_images, len(manifest.zoo.columns))
        if (
            calibration.scores.shape != expected
            or not np.isfinite(calibration.scores).all()
            or list(manifest.weights) != list(manifest.zoo.detectors)
            or manifest.models.keys() != manifest.zoo.models.keys()
            or not calibration.probes
            or not calibration.gallery.fits(manifest.reference_images, len(manifest.classes))
        ):
            raise CalibrationError("the calibration's arrays do not match its manifest")
        # The id is of the bytes as stored, whichever release wrote them.
        vars(calibration)["id"] = id_of(data)
        return calibration


def id_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:12]


def read_manifest(data: bytes) -> Manifest:
    """Parse the header alone: an 8-byte length, then that much JSON."""
    try:
        header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
        keys = json.loads(header["__metadata__"]["oodgate"])
        version = keys.pop("format")
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise CalibrationError("the file is not a calibration, or its header is damaged") from error
    if version != FORMAT:
        raise CalibrationError(
            f"the calibration has format {version!r}, and this release reads format {FORMAT}: "
            "upgrade oodgate"
        )
    try:
        return Manifest.model_validate(keys)
    except ValidationError as error:
        raise CalibrationError(
            f"the calibration's manifest is invalid: {explain(error)}"
        ) from error


def _section(arrays: dict[str, Array], name: str) -> dict[str, Array]:
    prefix = f"{name}:"
    return {
        key.removeprefix(prefix): arrays[key] for key in sorted(arrays) if key.startswith(prefix)
    }


def _pack(hashes: frozenset[bytes]) -> Array:
    return np.frombuffer(b"".join(sorted(hashes)), np.uint8).reshape(-1, HASH_BYTES)


def _unpack(array: Array) -> frozenset[bytes]:
    return frozenset(row.tobytes() for row in array.reshape(-1, HASH_BYTES))
