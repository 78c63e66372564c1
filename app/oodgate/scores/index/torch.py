"""Exact search with torch, on the device that the models run on."""

from collections.abc import Callable

import torch

from oodgate.arrays import Floats, Ints
from oodgate.scores.index import Index, Indexes


class TorchIndex:
    _CELLS = 2**24  # distances held at once

    def __init__(self, vectors: Floats, device: str) -> None:
        self._vectors = torch.tensor(vectors, device=device)
        self._squares = self._vectors.square().sum(dim=1)

    def search(self, queries: Floats, k: int) -> tuple[Floats, Ints]:
        points = torch.tensor(queries).to(self._vectors)
        found = [
            torch.addmm(self._squares, part, self._vectors.T, alpha=-2).topk(k, largest=False)
            for part in points.split(max(1, self._CELLS // len(self._vectors)))
        ]
        squares, rows = (torch.cat(parts) for parts in zip(*found, strict=True))
        distances = (squares + points.square().sum(dim=1, keepdim=True)).clamp(min=0).sqrt()
        return distances.cpu().numpy(), rows.cpu().numpy()


class TorchIndexes(Indexes):
    """A compressed index stays on the CPU, where it is already quick."""

    def __init__(self, device: str) -> None:
        self._device = device

    def exact(self, vectors: Floats) -> Index:
        return TorchIndex(vectors, self._device)

    def best_match(self, vectors: Floats) -> Callable[[Floats], Floats]:
        bank = torch.tensor(vectors, device=self._device)
        return lambda queries: (torch.tensor(queries).to(bank) @ bank.T).amax(dim=1).cpu().numpy()
