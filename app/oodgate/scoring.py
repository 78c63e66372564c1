"""All of a zoo's detectors at once: from model outputs to a row of scores an image."""

from collections.abc import Mapping

import numpy as np

from oodgate.arrays import Floats, Ints
from oodgate.errors import CalibrationError, EngineError
from oodgate.scores import State
from oodgate.zoo.models import Outputs
from oodgate.zoo.spec import Zoo


def fit_detectors(zoo: Zoo, reference: Outputs, labels: Ints | None) -> dict[str, State]:
    states = {}
    for name, (model, detector) in zoo.detectors.items():
        try:
            states[name] = detector.method.fit(reference[f"{model}/{detector.output}"], labels)
        except CalibrationError as error:
            raise CalibrationError(f"{name}: {error}") from error
    return states


class Scoring:
    def __init__(self, zoo: Zoo, states: Mapping[str, State]) -> None:
        self._scorers = {
            name: (f"{model}/{detector.output}", detector.method.load(states.get(name, {})))
            for name, (model, detector) in zoo.detectors.items()
        }

    def __call__(self, outputs: Outputs) -> Floats:
        """(images, detectors), in float64."""
        columns = []
        for name, (output, scorer) in self._scorers.items():
            columns.append(scorer(outputs[output]))
            if not np.isfinite(columns[-1]).all():
                raise EngineError(f"the detector '{name}' gave a score that is not finite")
        return np.stack(columns, axis=1, dtype=np.float64)
