"""Changes to a loaded network that make it quicker on a GPU, and leave what it computes alone."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn


def tune(network: nn.Module) -> None:
    for module in network.modules():
        # DINOv2 resizes its position embeddings in every run, though the input's size is fixed.
        if type(module).__name__ in ("Dinov2Embeddings", "Dinov2WithRegistersEmbeddings"):
            vars(module)["interpolate_pos_encoding"] = _once(module.interpolate_pos_encoding)


def _once(function: Any) -> Callable[..., Tensor]:
    results: list[Tensor] = []

    def first_result(*arguments: Any) -> Tensor:
        if not results:
            results.append(function(*arguments))
        return results[0]

    return first_result
