"""anomalib's PatchCore on a task of the detection benchmark. It fits on all the given images.

Its own coreset search over every patch takes hours a task on two cores. Here the search chooses
4,096 patches, about 1%, from a random 32,768, and updates its distances in blocks.
"""

import numpy as np
import torch
from anomalib.models.components.dimensionality_reduction import SparseRandomProjection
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


def farthest_first(points, count, first, block=1024):
    """The rows that anomalib's `KCenterGreedy` picks, from the same start.

    Distances only shrink. So while the farthest of a block of candidates is beyond all points
    outside the block, it is the farthest of all, and the others need not be updated yet.
    """
    distances, chosen, new = torch.full((len(points),), torch.inf), [], [first]
    while len(chosen := chosen + new) < count:
        distances = torch.minimum(distances, torch.cdist(points, points[new]).amin(dim=1))
        distances[new] = -1
        near, rows = distances.topk(min(block + 1, len(points)))
        between, outside, new = torch.cdist(points[rows], points[rows]), near[-1].item(), []
        while near[best := near.argmax()] >= outside and len(chosen) + len(new) < count:
            new.append(rows[best].item())
            near = torch.minimum(near, between[best])
            near[best] = -1
    return chosen


class PatchCore:
    """Keeps each image's patches, so that only a task's first seed runs the backbone."""

    def __init__(self, patches=None):
        """`patches`, by path, stand in for those of its own WideResNet-50."""
        self._model = PatchcoreModel(["layer2", "layer3"], pre_trained=patches is None)
        self._patches = patches or {}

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
        each = CANDIDATES // len(given)
        found = torch.cat([x[torch.randperm(len(x))[:each]] for x in map(self._embedding, given)])
        points = SparseRandomProjection(eps=0.9).fit(found).transform(found)
        first = torch.randint(len(found), ()).item()
        self._model.memory_bank = found[farthest_first(points, BANK, first)]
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
