"""A model for MLServer, which answers with the size of each input that it is given."""

import numpy as np
from mlserver import MLModel
from mlserver.codecs import NumpyCodec
from mlserver.types import InferenceRequest, InferenceResponse


class Sizes(MLModel):
    async def predict(self, payload: InferenceRequest) -> InferenceResponse:
        sizes = np.array([np.prod(x.shape) for x in payload.inputs], np.int64)
        return InferenceResponse(
            model_name=self.name, outputs=[NumpyCodec.encode_output("sizes", sizes)]
        )
