"""anomalib's PatchCore on a task of the detection benchmark. It fits on all the given images.

Its own coreset search over every patch takes hours a task on two cores. Here the search chooses
4,096 patches, about 1%, from a random 32,768.
"""

import numpy as np
import torch
from anomalib.models.image.patchcore.torch_model import PatchcoreModel
from PIL import Image
from torchvision.transforms import v2

SIDE, CANDIDATES, BANK = 224, 32_768, 4096
HAS_BF16 = torch.cpu._is_avx512_bf16_supported()
TO_TENSOR = v2.Compose(
    [
        v2.Resize((SIDE, SIDE)),
        v2.ToImage(),
        v2.ToDtype(torch.float32, scale=True),
        v2.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    ]
)


class PatchCore:
    """Keeps each image's patches, so that only a task's first seed runs the backbone."""

    def __init__(self):
        self._model, self._patches = PatchcoreModel(["layer2", "layer3"]), {}

    def _embedding(self, path):
        if path not in self._patches:
            pixels = TO_TENSOR(Image.open(path).convert("RGB"))[None]
            with torch.autocast("cpu", torch.bfloat16, enabled=HAS_BF16):
                self._model.train().feature_extractor.eval()
                self._patches[path] = self._model(pixels).bfloat16()
            self._model.embedding_store.clear()
        return self._patches[path].float()

    @torch.no_grad()
    def scores(self, given, tested, seed):
        torch.manual_seed(seed)
        model, each = self._model, CANDIDATES // len(given)
        model.embedding_store = [
            x[torch.randperm(len(x))[:each]] for x in map(self._embedding, given)
        ]
        model.subsample_embedding(BANK / (each * len(given)))
        return [np.array([self._score(self._embedding(x)) for x in paths]) for paths in tested]

    @torch.no_grad()
    def fill(self, paths):
        """A bank of the usual size, for timing, without the search that chooses it."""
        self._model.memory_bank = torch.cat(list(map(self._embedding, paths)))[:BANK]

    @torch.no_grad()
    def afresh(self, paths):
        """Scores of images that it has not seen, as in service."""
        self._patches.clear()
        return [self._score(self._embedding(path)) for path in paths]

    def _score(self, embedding):
        distances, rows = self._model.nearest_neighbors(embedding, 1)
        return self._model.compute_anomaly_score(distances[None], rows[None], embedding).item()
