"""All of a zoo's detectors at once: from model outputs to a row of scores an image."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from oodgate.arrays import Floats, in_chunks
from oodgate.errors import EngineError
from oodgate.features.models import Outputs
from oodgate.scores import State
from oodgate.scores.head import nested_logits
from oodgate.scores.index import ON_CPU, Indexes
from oodgate.scores.knn import Neighbours
from oodgate.scores.table import NamedScores
from oodgate.zoo.spec import HEAD, Zoo


def head_key(model: str) -> str:
    """The name of a model's head among the fitted states. No detector can have it."""
    return f"{model}#{HEAD}"


def with_heads(zoo: Zoo, states: Mapping[str, State], outputs: Outputs) -> Outputs:
    """Add the logits of the trained heads: `head-8` and so on, and `head` for the widest."""
    outputs = dict(outputs)
    for model, spec in zoo.models.items():
        if spec.has_head:
            logits = nested_logits(states[head_key(model)], outputs[f"{model}/features"], spec.dims)
            outputs |= {f"{model}/{HEAD}-{m}": x for m, x in logits.items()}
            outputs[f"{model}/{HEAD}"] = logits[max(spec.dims)]
    return outputs


@dataclass(frozen=True)
class ScoredImage:
    """One image's row of scores, and the outputs that they came from."""

    scores: Floats
    outputs: Outputs


class Detectors:
    def __init__(self, zoo: Zoo, states: Mapping[str, State], indexes: Indexes = ON_CPU) -> None:
        self._zoo, self._states = zoo, states
        self._scorers = [
            (name, f"{model}/{x.output}", x.method.load(states.get(name, {}), indexes))
            for name, model, x in zoo.columns
        ]
        self._names = zoo.column_names

    def table(self, outputs: Outputs) -> NamedScores:
        return NamedScores(self._names, self(outputs))

    def __call__(self, outputs: Outputs) -> Floats:
        """(images, the zoo's columns), in float64."""
        chunks = in_chunks(len(next(iter(outputs.values()))))
        return np.concatenate(
            [self._rows({name: x[rows] for name, x in outputs.items()}) for rows in chunks]
        )

    def nearest(self, image: ScoredImage, count: int) -> Iterator[tuple[str, float, int]]:
        """For each KNN detector: its name, and a reference image's distance and row."""
        outputs = with_heads(self._zoo, self._states, image.outputs)
        for name, output, scorer in self._scorers:
            if isinstance(scorer, Neighbours):
                [distances], [rows] = scorer.nearest(outputs[output], count)
                pairs = zip(distances.tolist(), rows.tolist(), strict=True)
                yield from ((name, distance, row) for distance, row in pairs if row >= 0)

    def _rows(self, outputs: Outputs) -> Floats:
        outputs = with_heads(self._zoo, self._states, outputs)
        columns = [scorer(outputs[output]) for _, output, scorer in self._scorers]
        scores = np.stack(columns, axis=1, dtype=np.float64)
        if not (finite := np.isfinite(scores).all(axis=0)).all():
            name, *_ = self._scorers[finite.argmin()]
            raise EngineError(f"the detector '{name}' gave a score that is not finite")
        return scores
