"""Engines, by the name that `--engine` takes. Each is imported only when it is used."""

from pkgutil import resolve_name

from oodgate.errors import UsageError
from oodgate.zoo.engines.base import Engine

__all__ = ["DEFAULT_ENGINE", "ENGINES", "Engine", "engine_class"]

ENGINES = {
    "openvino": "openvino:OpenVinoEngine",
    "onnxruntime": "onnxruntime:OnnxRuntimeEngine",
    "torch": "torch:TorchEngine",
}
DEFAULT_ENGINE = "openvino"


def engine_class(name: str) -> type[Engine]:
    if name not in ENGINES:
        raise UsageError(f"the engine '{name}' is not one of {', '.join(ENGINES)}")
    try:
        kind: type[Engine] = resolve_name(f"{__name__}.{ENGINES[name]}")
    except ModuleNotFoundError as error:
        raise UsageError(
            f"the {name} engine needs {error.name}: install oodgate with its `cpu` extra, "
            "or choose another with --engine"
        ) from error
    return kind
