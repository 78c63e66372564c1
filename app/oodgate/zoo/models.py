"""A zoo's models, loaded: the one path from an image's bytes to model outputs."""

import dataclasses
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from oodgate import defaults, images
from oodgate.arrays import Floats, Pixels
from oodgate.errors import EngineError, OodgateError, UsageError, ZooError
from oodgate.schema import Record, digest
from oodgate.zoo.engines import DEFAULT_ENGINE, Engine, engine_class
from oodgate.zoo.graphs import Plan, definition, read_graph
from oodgate.zoo.preprocessing import Preprocessing
from oodgate.zoo.runtime import Runtime
from oodgate.zoo.spec import ModelSpec, Zoo

Prepared = Mapping[str, Pixels]
"""One image, resized for each model."""

Outputs = dict[str, Floats]
"""Arrays of (images, dimensions), keyed by `model/output`."""


class Fingerprint(Record):
    """Everything that decides what a model makes of an image."""

    origin: str
    weights: str
    preprocessing: Preprocessing
    engine: str
    precision: str


def bundled_folder(spec: ModelSpec, made: Fingerprint, cache: Path) -> Path:
    """Where an imported graph of exactly this model is kept."""
    key = digest(made.origin, made.weights, made.preprocessing, spec.outputs, spec.needed)
    return cache / "imported" / key[:24]


class Models:
    """Safe to share between threads: they prepare images together, and run the models in turn."""

    def __init__(
        self, zoo: Zoo, runtime: Runtime, expected: Mapping[str, Fingerprint] | None = None
    ) -> None:
        """`expected` is a calibration's record, by which imported graphs are found."""
        self.zoo = zoo
        self.engine = runtime.engine or DEFAULT_ENGINE
        self._kind = engine_class(self.engine)
        supported = self._kind.precisions()
        self.precision = runtime.precision or supported[0]
        if self.precision not in supported:
            raise UsageError(
                f"on this machine {self.engine} runs in {' or '.join(supported)}, "
                f"not in {self.precision}"
            )
        self.device = self._kind.device
        self.runtime = dataclasses.replace(runtime, engine=self.engine, precision=self.precision)
        self.fingerprints: dict[str, Fingerprint] = {}
        self.plans: dict[str, Plan] = {}
        self._engines: dict[str, Engine] = {}
        self._turn = threading.Lock()
        for name, spec in zoo.models.items():
            try:
                self._load(name, spec, (expected or {}).get(name))
            except ZooError as error:
                raise ZooError(f"model '{name}': {error}") from error
            except OodgateError:
                raise
            except Exception as error:
                raise EngineError(f"{self.engine} cannot load '{name}': {error}") from error

    def _load(self, name: str, spec: ModelSpec, expected: Fingerprint | None) -> None:
        if expected and (graph := read_graph(bundled_folder(spec, expected, self.runtime.cache))):
            plan = Plan(name, spec, expected.origin, graph)
        else:
            plan = Plan(name, spec, definition(spec))
        self.plans[name] = plan
        engine = self._engines[name] = self._kind(plan, self.runtime)
        self.fingerprints[name] = Fingerprint(
            origin=plan.origin,
            weights=engine.weights,
            preprocessing=engine.preprocessing,
            engine=self.engine,
            precision=self.precision,
        )

    def prepare(
        self, source: bytes | Image.Image, max_pixels: int = defaults.MAX_PIXELS
    ) -> Prepared:
        """Decode an image file, and resize it for every model."""
        steps = {name: engine.preprocessing for name, engine in self._engines.items()}
        sides = {step.working_side for step in steps.values()}
        pictures = {side: images.decode(source, max_pixels, side) for side in sides}
        resized = {step: step.pixels(pictures[step.working_side]) for step in set(steps.values())}
        return {name: resized[step] for name, step in steps.items()}

    def run(self, batch: Sequence[Prepared]) -> Outputs:
        """Run every model once."""
        return {key: x for name in self._engines for key, x in self.run_one(name, batch).items()}

    def run_one(self, name: str, batch: Sequence[Prepared]) -> Outputs:
        pixels = np.stack([image[name] for image in batch])
        try:
            with self._turn:
                outputs = self._engines[name].run(pixels)
        except Exception as error:
            raise EngineError(f"the model '{name}' failed: {error}") from error
        for output, values in outputs.items():
            if len(values) != len(batch):
                raise EngineError(f"'{name}/{output}' does not have one row an image")
            if not np.isfinite(values).all():
                raise EngineError(f"'{name}/{output}' holds values that are not finite")
        return {f"{name}/{output}": x.astype(np.float32) for output, x in outputs.items()}
