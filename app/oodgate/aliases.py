"""Where things that an earlier release had elsewhere are now. Their old paths still import."""

import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

# Within `oodgate`: a module and its new path, or a name that did not move with its module.
MOVED = {
    "server.sidecar.proxy:Blocked": "server.sidecar.screening:Blocked",
    "server.status:Status": "server.overview:Status",
    "bundle": "gate.bundles",
    "calibrate.dividing:ALSO_A_REFERENCE": "calibrate.enough:ALSO_A_REFERENCE",
    "calibrate.duplicates": "features.lookalikes",
    "calibrate.learning": "learning",
    "calibrate.lessons": "learning.preview",
    "calibrate.samples": "calibrate.dividing",
    "corruptions": "imaging.corruptions",
    "demo": "cli.demo",
    "explaining": "gate.explaining",
    "flattening": "imaging.flattening",
    "folders": "imaging.folders",
    "gate.familiar": "gate.seen",
    "gate.familiar:Familiar": "gate.seen:SeenImages",
    "gate.shares": "gate.proportions",
    "images": "imaging.decoding",
    "judge": "gate.judge",
    "limits": "replica.limits",
    "listing": "store.listing",
    "probes": "gate.probes",
    "probes:quantised_key": "store.calibration:quantised_key",
    "records.lookalikes": "records.similar",
    "scoring": "gate.detectors",
    "scoring:Examined": "gate.detectors:ScoredImage",
    "scoring:Scoring": "gate.detectors:Detectors",
    "selection": "gate.selection",
    "serving": "replica",
    "serving.admission": "replica.admission",
    "serving.admission:Hold": "replica.admission:MemoryAccount",
    "serving.batcher": "replica.batcher",
    "serving.drift": "replica.drift",
    "serving.metrics": "replica.metrics",
    "serving.service": "replica.service",
    "serving.versions": "replica.versions",
    "serving.versions:Live": "replica.versions:LoadedVersion",
    "store.format:Calibration": "store.calibration:Calibration",
    "store.kept": "store.image_vectors",
    "thumbnails": "imaging.thumbnails",
    "zoo.class_token": "export.class_token",
    "zoo.cluster": "features.cluster",
    "zoo.export": "export.onnx",
    "zoo.export:export": "zoo.graphs:export",
    "zoo.extraction": "features.extraction",
    "zoo.feature_cache": "features.cache",
    "zoo.feature_cache:Known": "features.cache:CachedOutputs",
    "zoo.graphs:Card": "export.graph:ModelCard",
    "zoo.models": "features.models",
    "zoo.models:Picture": "features.models:ImageOrError",
    "zoo.models:Prepared": "features.models:ModelInputs",
    "zoo.preprocessing": "imaging.preprocessing",
    "zoo.quantise": "calibrate.quantising",
    "zoo.taps": "export.taps",
}


def former_names(module: str) -> Callable[[str], Any]:
    """The `__getattr__` of a module that has lost some of its names."""

    def look_up(name: str) -> Any:
        path = module.removeprefix("oodgate.")
        if new := MOVED.get(f"{path}:{name}"):
            return resolve_name(f"oodgate.{new}")
        if f"{path}.{name}".removeprefix("oodgate.") in MOVED:
            return import_module(f"{module}.{name}")
        raise AttributeError(f"module {module!r} has no attribute {name!r}")

    return look_up


def _successor(module: str) -> ModuleType:
    return import_module(f"oodgate.{MOVED[module.removeprefix('oodgate.')]}")


class _Alias(ModuleType):
    """Reads and writes go to the module that took this one's place."""

    def __getattr__(self, name: str) -> Any:
        module = _successor(self.__name__)
        if name == "__all__":
            prefix = f"{self.__name__.removeprefix('oodgate.')}:"
            renamed = [key.removeprefix(prefix) for key in MOVED if key.startswith(prefix)]
            return [x for x in vars(module) if not x.startswith("_")] + renamed
        try:
            return former_names(self.__name__)(name)
        except AttributeError:
            return getattr(module, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("__") or isinstance(value, _Alias):
            super().__setattr__(name, value)
        else:
            setattr(_successor(self.__name__), name, value)

    def __delattr__(self, name: str) -> None:
        delattr(_successor(self.__name__), name)

    @property
    def __dict__(self) -> dict[str, Any]:  # type: ignore[override]
        return vars(_successor(self.__name__))


class _Finder(MetaPathFinder, Loader):
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        package, _, inner = name.partition(".")
        if package != "oodgate" or inner not in MOVED:
            return None
        return ModuleSpec(name, self, is_package=True)

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _Alias(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        _successor(module.__name__)


def install() -> None:
    sys.meta_path.insert(0, _Finder())
