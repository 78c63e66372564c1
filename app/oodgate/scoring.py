"""All of a zoo's detectors at once: from model outputs to a row of scores an image."""

from collections.abc import Mapping

import numpy as np

from oodgate.arrays import Floats
from oodgate.errors import EngineError
from oodgate.scores import State
from oodgate.scores.head import nested_logits
from oodgate.zoo.models import Outputs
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


class Scoring:
    def __init__(self, zoo: Zoo, states: Mapping[str, State]) -> None:
        self._zoo, self._states = zoo, states
        self._scorers = [
            (name, f"{model}/{detector.output}", detector.method.load(states.get(name, {})))
            for name, model, detector in zoo.columns
        ]

    def __call__(self, outputs: Outputs) -> Floats:
        """(images, columns), in float64. The zoo's `columns` begin with its detectors."""
        outputs = with_heads(self._zoo, self._states, outputs)
        columns = []
        for name, output, scorer in self._scorers:
            columns.append(scorer(outputs[output]))
            if not np.isfinite(columns[-1]).all():
                raise EngineError(f"the detector '{name}' gave a score that is not finite")
        return np.stack(columns, axis=1, dtype=np.float64)
