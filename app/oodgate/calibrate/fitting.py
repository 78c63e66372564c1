"""Everything that is learnt from the reference images: heads first, then the scores."""

from oodgate.arrays import Ints
from oodgate.errors import CalibrationError
from oodgate.features.models import Outputs
from oodgate.gate.detectors import head_key, with_heads
from oodgate.scores import State
from oodgate.zoo.spec import Zoo

_SAMPLE = 1000


def fit(zoo: Zoo, reference: Outputs, labels: Ints | None, seed: int) -> dict[str, State]:
    states: dict[str, State] = {}
    for model, spec in zoo.models.items():
        if spec.has_head:
            from oodgate.matryoshka.head import train_head

            assert labels is not None, "a zoo loses its heads where there are no labels"
            features = reference[f"{model}/features"]
            states[head_key(model)] = train_head(features, labels, spec.dims, seed)

    for name, (model, detector) in zoo.detectors.items():
        # With many images and many classes, all of a head's logits would fill the memory.
        rows = slice(None if detector.method.learns else _SAMPLE)
        outputs = {key: values[rows] for key, values in reference.items()}
        outputs = with_heads(zoo, states, outputs) if detector.reads_head else outputs
        try:
            states[name] = detector.method.fit(
                outputs[f"{model}/{detector.output}"], None if labels is None else labels[rows]
            )
        except CalibrationError as error:
            raise CalibrationError(f"{name}: {error}") from error
    return states
