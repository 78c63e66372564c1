"""Sends images with the real tritonclient, in its own environment. Prints each outcome."""

import base64
import json
import sys
from pathlib import Path

import numpy as np
from tritonclient import http, utils

address, file, array = sys.argv[1:]
data, tensor = Path(file).read_bytes(), np.load(array)
client = http.InferenceServerClient(address)
outcomes = {}
for name, values, binary, compression in [
    ("bytes", np.array([data], dtype=object), True, None),
    ("bytes, gzip", np.array([data], dtype=object), True, "gzip"),
    ("bytes, deflate", np.array([data], dtype=object), True, "deflate"),
    ("base64, JSON", np.array([base64.b64encode(data)], dtype=object), False, None),
    ("file as uint8", np.frombuffer(data, np.uint8)[None], True, None),
    ("tensor", tensor, True, None),
    ("tensor, JSON", tensor, False, None),
]:
    image = http.InferInput("image", values.shape, utils.np_to_triton_dtype(values.dtype))
    image.set_data_from_numpy(values, binary_data=binary)
    top_k = http.InferInput("top_k", [1], "INT32").set_data_from_numpy(np.array([5], np.int32))
    try:
        client.infer("m", [top_k, image], request_compression_algorithm=compression)
        outcomes[name] = "200"
    except utils.InferenceServerException as error:
        outcomes[name] = error.status()
print(json.dumps(outcomes))
