"""A service for BentoML, which answers with the width of the image that it is given."""

import bentoml
import numpy as np
from PIL.Image import Image


@bentoml.service
class Widths:
    @bentoml.api
    def file(self, image: Image) -> int:
        return image.width

    @bentoml.api
    def array(self, instances: np.ndarray) -> int:
        return instances.shape[-1]
