"""The part of a verdict that lists its detectors."""

from collections.abc import Iterable

from oodgate.arrays import Bools, Floats
from oodgate.verdict import DetectorResult


def detector_results(
    names: Iterable[str], scores: Floats, p_values: Floats, weights: Floats, active: Bools
) -> list[DetectorResult]:
    """Each array has one value for each of the named detectors."""
    return [
        DetectorResult(
            name=name,
            model=name.partition("/")[0],
            score=float(scores[j]),
            p_value=float(p_values[j]),
            weight=float(weights[j]),
            active=bool(active[j]),
        )
        for j, name in enumerate(names)
    ]
