"""Everything that is learnt from the reference images: heads first, then the scores."""

from oodgate.arrays import Ints
from oodgate.errors import CalibrationError
from oodgate.scores import State
from oodgate.scoring import head_key, with_heads
from oodgate.zoo.models import Outputs
from oodgate.zoo.spec import Zoo


def fit(zoo: Zoo, reference: Outputs, labels: Ints | None, seed: int) -> dict[str, State]:
    states: dict[str, State] = {}
    for model, spec in zoo.models.items():
        if spec.has_head:
            from oodgate.matryoshka.head import train_head

            assert labels is not None, "a zoo loses its heads where there are no labels"
            features = reference[f"{model}/features"]
            states[head_key(model)] = train_head(features, labels, spec.dims, seed)

    reference = with_heads(zoo, states, reference)
    for name, (model, detector) in zoo.detectors.items():
        try:
            states[name] = detector.method.fit(reference[f"{model}/{detector.output}"], labels)
        except CalibrationError as error:
            raise CalibrationError(f"{name}: {error}") from error
    return states
