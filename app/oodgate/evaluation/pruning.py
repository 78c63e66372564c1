"""What a gate would miss without some of its detectors, and which of them can go together."""

import dataclasses
from collections.abc import Collection, Sequence

import numpy as np

from oodgate.arrays import Floats
from oodgate.gate import Gate
from oodgate.gate.judge import Judge


def missed_without(gate: Gate, dropped: Collection[str], scores: Floats) -> float | None:
    """Of outliers with these rows of scores. None if no detector would be left."""
    zoo, table = gate.calibration.manifest.zoo, gate.calibration.table
    silent = [
        voter
        for voter in zoo.voters
        if voter in dropped or set(zoo.members(voter) or [voter]) <= set(dropped)
    ]
    if len(silent) == len(zoo.voters):
        return None
    # A score that never changes has no say in a fusion.
    fixed = {name: float(table[name].min()) for name in dropped}
    pruned = dataclasses.replace(gate.calibration, scores=gate.detectors.fused(table.values, fixed))
    p_values = Judge(pruned, silent).p_values(gate.detectors.fused(scores, fixed), gate.rule)
    return float(np.mean(p_values > gate.alpha))


def dispensable(gate: Gate, outlier_sets: Sequence[Floats]) -> list[str]:
    """Detectors without all of which, at once, no set of outliers is missed more often.

    Two detectors that catch the same outliers can each go, but not both. So each is tried with
    those before it already gone, from the last of the zoo to the first.
    """
    zoo, dropped = gate.calibration.manifest.zoo, list[str]()
    before = [missed_without(gate, (), scores) or 0.0 for scores in outlier_sets]
    for name in reversed([x for x in zoo.detectors if not zoo.members(x)]):
        after = [missed_without(gate, [*dropped, name], scores) for scores in outlier_sets]
        if all(x is not None and x <= limit for x, limit in zip(after, before, strict=True)):
            dropped.append(name)
    return dropped[::-1]
