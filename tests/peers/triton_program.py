"""An ordinary tritonclient program, in that library's own environment. Prints each outcome."""

import json
import sys

import numpy as np
from tritonclient import grpc, http, utils

protocol, address, *arrays = sys.argv[1:]
library = http if protocol == "http" else grpc
client = library.InferenceServerClient(address)
outcomes = [client.is_model_ready("sizes")]
for values in map(np.load, arrays):
    image = library.InferInput("image", values.shape, "FP32")
    image.set_data_from_numpy(values, **({"binary_data": False} if protocol == "http" else {}))
    try:
        result = client.infer("sizes", [image])
        outcomes.append(result.as_numpy("sizes").ravel().tolist())
    except utils.InferenceServerException as error:
        outcomes.append(f"{error.status()}: {error.message()}")
client.close()
print(json.dumps(outcomes))
