"""Copies to and from the device that the host does not wait for."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from oodgate.arrays import Array


def send(rows: Sequence[Array] | Array, device: str) -> Tensor:
    """Stack the rows in pinned memory, from where the device takes them in its own time."""
    kind = getattr(torch, rows[0].dtype.name)
    staged = torch.empty((len(rows), *rows[0].shape), dtype=kind, pin_memory=device == "cuda")
    np.stack(list(rows), out=staged.numpy())
    return staged.to(device, non_blocking=True)


def fetch(tensors: Mapping[str, Tensor], device: str) -> Callable[[], dict[str, Array]]:
    """Queue the copies back. The result waits for them, and for nothing that is queued later."""
    copies = {name: x.to("cpu", non_blocking=True) for name, x in tensors.items()}
    arrived = torch.cuda.current_stream().record_event() if device == "cuda" else None

    def wait() -> dict[str, Array]:
        if arrived is not None:
            arrived.synchronize()
        return {name: x.numpy().copy() for name, x in copies.items()}  # pinned memory is scarce

    return wait
