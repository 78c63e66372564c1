"""Baseline B: LitServe, with dynamic batching and bf16 autocast."""

import argparse
import base64

import litserve
import torch

from stack import Stack, preprocess


class Api(litserve.LitAPI):
    def __init__(self, options):
        super().__init__(
            max_batch_size=options.batch, batch_timeout=options.wait, api_path="/detect"
        )
        self.options = options

    def setup(self, device):
        torch.set_num_threads(self.options.threads)
        self.stack = Stack(self.options.features, bf16=not self.options.fp32)

    def decode_request(self, request):
        return preprocess(base64.b64decode(request["image"]))

    def predict(self, batch):
        return self.stack.scores(batch)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("features")
    parser.add_argument("--workers", type=int)
    parser.add_argument("--threads", type=int)
    parser.add_argument("--batch", type=int)
    parser.add_argument("--wait", type=float, default=0.003)
    parser.add_argument("--fp32", action="store_true")
    parser.add_argument("--port", type=int)
    options = parser.parse_args()
    server = litserve.LitServer(Api(options), accelerator="cpu", workers_per_device=options.workers)
    server.run("127.0.0.1", options.port, log_level="warning", generate_client_file=False)
