"""A Matryoshka head, served: logits for the user's classes from a model's frozen features.

z = relu(W · unit(x - centre) + b),    logits_m = W_m · z[:m] + b_m  for each nested width m
"""

import math

from oodgate.arrays import Floats, unit_length
from oodgate.scores.base import State


def head_input(features: Floats, centre: Floats) -> Floats:
    """Centred, and scaled so that a coordinate is about 1 whatever the backbone."""
    return unit_length(features - centre) * math.sqrt(features.shape[1])


def nested_logits(state: State, features: Floats, dims: tuple[int, ...]) -> dict[int, Floats]:
    """Each nested classifier's logits, (images, classes)."""
    inputs = head_input(features, state["centre"])
    z = (inputs @ state["layer.weight"].T + state["layer.bias"]).clip(0)
    return {
        m: z[:, :m] @ state[f"classifiers.{m}.weight"].T + state[f"classifiers.{m}.bias"]
        for m in dims
    }
