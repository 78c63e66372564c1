"""Measuring a gate on images whose truth is known."""

from oodgate.evaluation.measure import evaluate
from oodgate.evaluation.results import Evaluation

__all__ = ["Evaluation", "evaluate"]
