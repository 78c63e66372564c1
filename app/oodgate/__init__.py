"""An out-of-distribution gate for image classifiers.

>>> from oodgate import Gate
>>> Gate.load("calibration_store").detect("photo.jpg").verdict
'id'
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from oodgate.client import Client
    from oodgate.errors import OodgateError
    from oodgate.gate import Gate
    from oodgate.store import open_store
    from oodgate.verdict import Verdict
    from oodgate.zoo.runtime import Runtime

__all__ = ["Client", "Gate", "OodgateError", "Runtime", "Verdict", "open_store"]

__version__ = "0.1.0"

# Imported on first use, so that `oodgate --help` does not wait for NumPy and Pillow.
_HOMES = {
    "Client": "client",
    "Gate": "gate",
    "OodgateError": "errors",
    "Runtime": "zoo.runtime",
    "Verdict": "verdict",
    "open_store": "store",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"oodgate.{_HOMES[name]}"), name)
