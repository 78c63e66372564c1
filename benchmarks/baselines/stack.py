"""The models and detectors of both baselines: torch, and pytorch-ood's KNN."""

import io
from pathlib import Path

import timm
import torch
import transformers
from PIL import Image
from pytorch_ood.detector import KNN
from torchvision.transforms import v2

_TRANSFORM = v2.Compose(
    [
        v2.Resize(224, v2.InterpolationMode.BICUBIC),
        v2.CenterCrop(224),
        v2.ToImage(),
        v2.ToDtype(torch.float32, scale=True),
        v2.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
    ]
)


def preprocess(data):
    return _TRANSFORM(Image.open(io.BytesIO(data)).convert("RGB"))


class Stack:
    def __init__(self, features, bf16=False):
        """`features` is a file of the reference images' features, one tensor a model."""
        self.bf16 = bf16
        self.dino = transformers.AutoModel.from_pretrained("facebook/dinov2-small").eval()
        self.resnet = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
        if bf16:
            self.resnet.to(memory_format=torch.channels_last)
        references = torch.load(Path(features), weights_only=True)
        self.detectors = [KNN(None).fit_features(x, torch.zeros(len(x))) for x in references]

    def scores(self, batch):
        with torch.autocast("cpu", torch.bfloat16, self.bf16), torch.no_grad():
            features = self.dino(batch).pooler_output, self.resnet(batch)
        pairs = zip(self.detectors, features, strict=True)
        return torch.stack([knn.predict_features(x.float()) for knn, x in pairs], 1).tolist()
