"""Running a batch through a zoo's first look, and through the full one where that is needed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from oodgate.features.models import ModelInputs, Models, Prepared
from oodgate.gate.detectors import Detectors, ScoredImage
from oodgate.gate.judge import Judge


@dataclass(frozen=True)
class Look:
    """What is to be made of one image. A batch may hold those of several gates."""

    inputs: ModelInputs
    detectors: Detectors
    judge: Judge
    may_exit: bool

    def wanted(self, so_far: ScoredImage | None) -> list[str]:
        """The models that have to run next."""
        zoo = self.detectors.zoo
        if not (self.may_exit and zoo.exit):
            return [] if so_far else list(zoo.models if zoo.exit else zoo.full_look.models)
        if so_far is None:
            return zoo.first_look
        if self.judge.exits(so_far.scores):
            return []
        return [name for name in zoo.models if name not in zoo.first_look]


def take(models: Models, looks: Sequence[Look]) -> list[ScoredImage]:
    """Each model runs once a look, on all of the images that want it."""
    scored: dict[int, ScoredImage] = {}
    for _ in ("first", "full"):
        wanted = {row: x.wanted(scored.get(row)) for row, x in enumerate(looks)}
        outputs, places = {}, {}
        for name in models.zoo.models:
            if rows := [row for row in wanted if name in wanted[row]]:
                outputs[name] = models.run_one(name, [looks[row].inputs for row in rows])
                places[name] = {row: place for place, row in enumerate(rows)}
        alike: dict[tuple[Detectors, tuple[str, ...]], list[int]] = {}
        for row in filter(wanted.__getitem__, wanted):
            alike.setdefault((looks[row].detectors, tuple(wanted[row])), []).append(row)
        for (detectors, names), rows in alike.items():
            own = {
                key: values[[places[name][row] for row in rows]]
                for name in names
                for key, values in outputs[name].items()
            }
            found = detectors.each(own)
            for row, image in zip(rows, found, strict=True):
                scored[row] = scored[row].joined(image) if row in scored else image
    return [scored[row] for row in range(len(looks))]


def with_origins(scored: list[ScoredImage], batch: Sequence[ModelInputs]) -> list[ScoredImage]:
    return [
        replace(image, size=inputs.size) if isinstance(inputs, Prepared) else image
        for image, inputs in zip(scored, batch, strict=True)
    ]
