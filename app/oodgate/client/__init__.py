"""`Gate`'s calls, over HTTP. Nothing here imports a model."""

from oodgate.client.client import Client

__all__ = ["Client"]
