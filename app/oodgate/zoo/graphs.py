"""The cache of ONNX graphs. With its graphs here, a zoo needs neither torch nor a network."""

import contextlib
import hashlib
import logging
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock
from pydantic import Field, ValidationError

from oodgate.errors import StoreError, ZooError
from oodgate.schema import Record, digest
from oodgate.scores import State
from oodgate.zoo.preprocessing import Preprocessing
from oodgate.zoo.spec import ModelSpec
from oodgate.zoo.taps import Tap

log = logging.getLogger(__name__)

GRAPH_FILE = "model.onnx"
CARD_FILE = "card.json"
_EXPORT_VERSION = 2  # raise it when the same spec would export to a different graph


class Card(Record):
    """What has to be known about a graph without loading the model behind it."""

    weights: str
    preprocessing: Preprocessing
    taps: dict[str, Tap]
    """For each output, the graph's tensor and the pooling that is left to do."""
    batch: int | None = None
    """The only batch size that the graph accepts, if there is just one."""
    files: dict[str, str] = Field(default_factory=dict)
    """The SHA-256 of each of the graph's files."""


@dataclass(frozen=True)
class Graph:
    path: Path
    card: Card


@dataclass(frozen=True)
class Plan:
    """A model to be loaded."""

    name: str
    spec: ModelSpec
    origin: str
    """Its `definition`."""
    bundled: Graph | None = None
    """A graph that was imported with a calibration, and stands in for the model's source."""
    quantised: State | None = None
    """The int8 form of the graph that a calibration holds."""


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def definition(spec: ModelSpec) -> str:
    """A hash of where a model comes from, in which local files count by their content."""
    paths = [Path(spec.checkpoint)] if spec.checkpoint else []
    name = spec.location
    if spec.onnx:
        from oodgate.zoo.onnx_file import files_of

        name, paths = "", files_of(Path(spec.onnx))
    elif spec.hub and Path(spec.hub).is_absolute():
        name, paths = "", sorted(x for x in Path(spec.hub).glob("[!.]*") if x.is_file())
    elif spec.factory and (script := spec.factory.rpartition(":")[0]).endswith(".py"):
        name, paths = name.removeprefix(script), [*paths, Path(script)]
    try:
        return digest(spec.source, name, [file_hash(path) for path in paths])
    except OSError as error:
        raise ZooError(f"cannot read {error.filename}: {error.strerror}") from error


def cached_graph(plan: Plan, cache: Path) -> Graph:
    """The model's graph, exported on first use."""
    if plan.bundled:
        return plan.bundled
    spec, network = plan.spec, None
    key = [_EXPORT_VERSION, plan.origin, spec.preprocessing, spec.outputs, spec.needed]
    if spec.factory:  # code can take its weights from anywhere, so only running it tells
        from oodgate.zoo.sources import build_network

        network = build_network(spec)
        key += [network.weights_hash(), repr(network.module)]
    folder = cache / "graphs" / digest(*key)[:24]
    if graph := read_graph(folder):
        return graph

    log.info("Preparing %s from %s '%s'. This happens once.", plan.name, spec.source, spec.location)
    try:
        with FileLock(folder.with_suffix(".lock")):
            if graph := read_graph(folder):  # another process was quicker
                return graph
            with replacing(folder) as draft:
                if spec.onnx:
                    from oodgate.zoo.onnx_file import adopt

                    card = adopt(spec, plan.origin, draft / GRAPH_FILE)
                else:
                    from oodgate.zoo.export import export

                    card = export(spec, draft / GRAPH_FILE, network)
                files = {file.name: file_hash(file) for file in draft.iterdir()}
                card = card.model_copy(update={"files": files})
                (draft / CARD_FILE).write_text(card.model_dump_json(indent=2))
    except OSError as error:
        raise StoreError(f"cannot write to the cache {cache}: {error}") from error
    return Graph(folder / GRAPH_FILE, card)


@contextlib.contextmanager
def replacing(folder: Path) -> Iterator[Path]:
    """An empty folder, which takes the place of `folder` once it has been filled."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        (draft := Path(scratch) / "graph").mkdir()
        yield draft
        shutil.rmtree(folder, ignore_errors=True)
        draft.rename(folder)


def read_graph(folder: Path) -> Graph | None:
    """None if the graph is missing or damaged."""
    try:
        card = Card.model_validate_json((folder / CARD_FILE).read_bytes())
        intact = all(file_hash(folder / name) == sha for name, sha in card.files.items())
    except (OSError, ValidationError):
        return None
    return Graph(folder / GRAPH_FILE, card) if intact else None
