"""From a model's outputs to named scores, and from those to a verdict."""

from oodgate.gate.gate import Gate, ImageSource

__all__ = ["Gate", "ImageSource"]
