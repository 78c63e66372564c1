"""From a torch model to an ONNX graph that takes any batch size."""

import logging
import warnings
from pathlib import Path

import torch

from oodgate.errors import ZooError
from oodgate.zoo.graphs import Card
from oodgate.zoo.sources import Network, build_network
from oodgate.zoo.spec import ModelSpec
from oodgate.zoo.taps import Tap


def export(spec: ModelSpec, path: Path, network: Network | None = None) -> Card:
    network = network or build_network(spec)
    weights = network.weights_hash()
    taps = {name: Tap(layer=f"output.{name}") for name in spec.needed}
    write_onnx(network, network.example(), [tap.layer for tap in taps.values()], path)
    return Card(weights=weights, preprocessing=network.preprocessing, taps=taps)


def write_onnx(
    module: torch.nn.Module, example: torch.Tensor, names: list[str], path: Path
) -> None:
    for chatty in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(chatty).setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                module,
                (example,),
                input_names=["pixels"],
                output_names=names,
                dynamic_shapes=({0: torch.export.Dim.DYNAMIC},),
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        raise ZooError(f"the model does not export to ONNX; try --engine torch: {cause}") from error
    assert program is not None
    program.save(path)  # weights past 2 GB go to a second file
