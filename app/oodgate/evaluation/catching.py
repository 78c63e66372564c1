"""The alpha that catches a given share of outliers, and what it costs in false alarms."""

from collections.abc import Iterable

import numpy as np

from oodgate.arrays import Floats
from oodgate.errors import UsageError
from oodgate.evaluation.results import Catch, Rate, Scored
from oodgate.gate import Gate
from oodgate.stats.catch import alpha_to_catch, outliers_needed, rounded_up, share_vouched


def check_catch(share: float | None) -> None:
    if share is None or 0 < share < 1:
        return
    why = ". No number of outliers can vouch for all of them" if share == 1 else ""
    raise UsageError(
        f"--catch is a share between 0 and 1, such as 0.95 for 95%, not {share:g}{why}"
    )


def find_catch(gate: Gate, share: float, normal: Scored, sets: Iterable[Scored]) -> Catch:
    """For these sets of outliers together. A copy counts once, and what calibrated not at all."""
    fresh = {
        pixels: p
        for outliers in sets
        for pixels, p in outliers.by_hash(gate.rule).items()
        if not gate.calibration.has_seen(pixels)
    }
    return _catch(gate, share, normal.p_values[gate.rule], np.array(list(fresh.values())))


def _catch(gate: Gate, share: float, normal: Floats, outliers: Floats) -> Catch:
    n, alpha = len(outliers), _usable(gate, alpha_to_catch(outliers, share))
    more = max(0, outliers_needed(share) - n)
    return Catch(
        share=share,
        alpha=alpha,
        false_alarms=Rate.of(normal <= alpha) if alpha else None,
        outliers=n,
        more_outliers=more,
        share_now=share_vouched(int((outliers <= gate.alpha).sum()), n),
        instead=_catch(gate, share_vouched(n, n), normal, outliers) if more and n else None,
    )


def _usable(gate: Gate, alpha: float) -> float | None:
    """Raised to one that is easy to type and that the gate accepts, if there is any."""
    if alpha >= 1:
        return None
    tables = (gate.judge.rules_for(row)[gate.rule].table for row in gate.calibration.scores)
    short = rounded_up(max(alpha, 1 / (1 + min(x.n for x in tables))))
    return min(short, gate.alpha) if alpha <= gate.alpha else short
