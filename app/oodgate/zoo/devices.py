"""Settling what a `Runtime` leaves open: the device, the engine and the precision."""

import ctypes
import dataclasses
import logging
import sys

from oodgate.errors import UsageError
from oodgate.zoo.engines import DEFAULT_ENGINE, engine_class
from oodgate.zoo.runtime import INT8, Runtime
from oodgate.zoo.spec import Zoo

log = logging.getLogger(__name__)


def driver_problem() -> str | None:
    """Why there is no GPU. The driver is asked directly, since importing torch takes seconds."""
    library = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
    try:
        status = ctypes.CDLL(library).cuInit(0)
    except OSError:
        return f"NVIDIA's driver ({library}) is not installed, or not passed into the container"
    return f"NVIDIA's driver finds no usable GPU (CUDA error {status})" if status else None


def settle(runtime: Runtime, zoo: Zoo, made: Runtime | None = None) -> Runtime:
    """Fill in every choice. Where it can, it follows how a calibration was `made`."""
    if runtime.device not in ("auto", "cpu", "cuda"):
        raise UsageError(f"the device '{runtime.device}' is not one of auto, cpu, cuda")
    precision = runtime.precision
    if made and precision and (precision == INT8) != (made.precision == INT8):
        raise UsageError(
            f"a calibration made in {made.precision} cannot be served in {precision}, "
            f"whose scores differ: calibrate with --precision {precision}"
        )
    if made and made.precision == INT8:
        precision = INT8

    def engine_on(device: str) -> str:
        if runtime.engine:
            return runtime.engine
        if made and made.engine and made.device == device:
            return made.engine
        if device == "cpu":
            return DEFAULT_ENGINE
        return "onnxruntime" if any(model.onnx for model in zoo.models.values()) else "torch"

    device = "cpu"
    if runtime.device == "cuda" or (runtime.device == "auto" and not driver_problem()):
        if (problem := _cuda_problem(engine_on("cuda"), precision)) is None:
            device = "cuda"
        elif runtime.device == "cuda":
            raise UsageError(f"cannot run on CUDA: {problem}")
        else:
            log.warning("There is a GPU, but the models run on the CPU: %s.", problem)

    engine = engine_on(device)
    supported = engine_class(engine).precisions(device)
    if precision is None:
        same = made and made.device == device and made.precision in supported
        precision = made.precision if made and same else supported[0]
    if precision not in supported:
        raise UsageError(
            f"on this machine's {device}, {engine} runs in {' or '.join(supported)}, "
            f"not in {precision}"
        )
    return dataclasses.replace(runtime, engine=engine, precision=precision, device=device)


def _cuda_problem(engine: str, precision: str | None) -> str | None:
    if problem := driver_problem():
        return problem
    if precision == INT8:
        return "int8 is for the CPU"
    if "cuda" not in (kind := engine_class(engine)).devices:
        return f"{engine} is for the CPU; use --engine torch or onnxruntime"
    return kind.cuda_problem()
