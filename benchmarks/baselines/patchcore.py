"""anomalib's PatchCore on a task of the detection benchmark. It fits on all the given images.

Its own coreset search over every patch takes hours a task on two cores. Here the search chooses
4,096 patches, about 1%, from a random 32,768, and updates its distances in blocks. At a larger size
both numbers double, so that its bank is as large as that of `fine`.
"""

import numpy as np
import torch
from anomalib.models.components.dimensionality_reduction import SparseRandomProjection
from anomalib.models.image.patchcore.torch_model import PatchcoreModel
from PIL import Image
from torchvision.transforms import v2

SIZE, CANDIDATES, BANK = (224, 224), 32_768, 4096
HAS_BF16 = torch.cpu._is_avx512_bf16_supported()
TO_TENSOR = v2.Compose(
    [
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
    """At 224 px it keeps each image's patches, so that only the first seed runs the backbone."""

    def __init__(self, patches=None, size=SIZE):
        """`patches`, by path, stand in for those of its own WideResNet-50."""
        self._model = PatchcoreModel(["layer2", "layer3"], pre_trained=patches is None)
        self._model.to(memory_format=torch.channels_last)
        self._patches, self._size, self._times = patches or {}, size, 1 if size == SIZE else 2
        self.maps = {}
        """For each image that it has scored, its patches' distances."""

    def _embedding(self, path):
        if (patches := self._patches.get(path)) is None:
            pixels = TO_TENSOR(v2.Resize(self._size)(Image.open(path).convert("RGB")))[None]
            with torch.autocast("cpu", torch.bfloat16, enabled=HAS_BF16):
                self._model.train().feature_extractor.eval()
                patches = self._model(pixels).bfloat16()
            self._model.embedding_store.clear()
            if self._size == SIZE:
                self._patches[path] = patches
        return patches.float()

    @torch.no_grad()
    def scores(self, given, tested, seed):
        torch.manual_seed(seed)
        each = self._times * CANDIDATES // len(given)
        found = torch.cat([x[torch.randperm(len(x))[:each]] for x in map(self._embedding, given)])
        points = SparseRandomProjection(eps=0.9).fit(found).transform(found)
        first = torch.randint(len(found), ()).item()
        self._model.memory_bank = found[farthest_first(points, self._times * BANK, first)]
        return [np.array([self._score(x) for x in paths]) for paths in tested]

    @torch.no_grad()
    def fill(self, paths):
        """A bank of the usual size, for timing, without the search that chooses it."""
        self._model.memory_bank = torch.cat(list(map(self._embedding, paths)))[: self._times * BANK]

    @torch.no_grad()
    def afresh(self, paths):
        """Scores of images that it has not seen, as in service."""
        self._patches.clear()
        return [self._score(path) for path in paths]

    @torch.no_grad()
    def heatmap(self, path):
        """Its own smoothed map of an image that it has scored."""
        grid = self.maps[path].reshape(1, 1, *(-(-side // 8) for side in self._size))
        return self._model.anomaly_map_generator(grid, self._size)[0, 0].numpy()

    def _score(self, path):
        embedding = self._embedding(path)
        distances, rows = self._model.nearest_neighbors(embedding, 1)
        self.maps[path] = distances
        return self._model.compute_anomaly_score(distances[None], rows[None], embedding).item()
