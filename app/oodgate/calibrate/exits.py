"""How many normal images may exit after the first look: as many as cost the gate few outliers."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from oodgate.arrays import Floats, Ints
from oodgate.calibrate.dividing import Sources
from oodgate.errors import UsageError
from oodgate.scores.table import NamedScores
from oodgate.stats.cascade import Plainness, exits
from oodgate.zoo.spec import MOST_EXIT, Zoo

SHARES = (0.85, 0.8, 0.75, 0.7, 0.6, 0.5)  # under a half, the first look would not pay for itself

_MOST_LOST = 0.1  # of each kind of outlier that the full look would catch
# The faintest outliers are like the most unusual normal images, and real ones stand farther out.
_UNUSUAL, _MOST_UNUSUAL_LOST = 0.1, 0.25
_FEWEST_REHEARSED = 100


@dataclass(frozen=True)
class Trial:
    """Rows of scores, from detectors that had not seen the normal images."""

    kind: str
    normal: Floats
    parts: Ints
    """Of the normal images: -1 for one that is in no score table."""
    outliers: Floats | None = None
    """Without any, the most unusual normal images play them."""
    outlier_parts: Ints | None = None

    def picked(self, zoo: Zoo, alpha: float, without: int | None) -> Floats:
        """How plain the first look finds those that the full look picks out, `without` a part."""
        normal, outliers = self.normal[self.parts != without], self.outliers
        if outliers is not None and self.outlier_parts is not None:
            outliers = outliers[self.outlier_parts != without]

        def plainness(voters: list[str]) -> Floats:
            among = Plainness(
                NamedScores(zoo.column_names, normal).of(voters), zoo.weights_of(voters)
            )
            if outliers is None or not len(normal):
                return among.own
            return among(NamedScores(zoo.column_names, outliers).of(voters))

        is_picked = plainness(zoo.voters) <= (_UNUSUAL if outliers is None else alpha)
        return plainness(zoo.first_voters)[is_picked]


@dataclass(frozen=True)
class Rehearsal:
    zoo: Zoo
    alpha: float
    trials: Sequence[Trial]

    @property
    def is_enough(self) -> bool:
        return any(len(x.normal) >= _FEWEST_REHEARSED for x in self.trials)

    def picked(self, without: int | None = None) -> dict[str, Floats]:
        """By kind."""
        found: dict[str, Floats] = {}
        for trial in self.trials:
            own = trial.picked(self.zoo, self.alpha, without)
            found[trial.kind] = np.append(found.get(trial.kind, []), own)
        return found

    def highest(self, shares: Sequence[float], without: int | None = None) -> float:
        """Of these exits, or else 0."""
        picked = self.picked(without)
        most = {
            x.kind: _MOST_UNUSUAL_LOST if x.outliers is None else _MOST_LOST for x in self.trials
        }
        allowed = (
            share
            for share in shares
            if all(exits(x, share).sum() <= most[kind] * len(x) for kind, x in picked.items())
        )
        return max(allowed, default=0)


def with_exit_asked(zoo: Zoo, share: float | None, sources: Sources) -> Zoo:
    """Without its first look, where no image could exit."""
    if share is not None and not 0 <= share <= MOST_EXIT:
        raise UsageError(f"the exit is a share from 0 to {MOST_EXIT}, such as 0.8, not {share:g}")
    if share and not zoo.cascade:
        raise UsageError(f"the zoo '{zoo.name}' has no first look, so no image can exit")
    if share and zoo.per_class:
        raise UsageError("a budget for each class takes the full look, so no image can exit")
    if not zoo.cascade:
        return zoo
    share = zoo.cascade.exit if share is None else share
    # With a split, a quarter of the reference images are tried.
    images = len(sources.sets[0]) / (1 if not sources.is_split else 4 if sources.sets[1:] else 6)
    if share == 0 or zoo.per_class or (share is None and images < _FEWEST_REHEARSED):
        return zoo.full_look
    return zoo.with_exit(share)


def choose_exit(rehearsal: Rehearsal) -> float:
    """If the normal images are the table's, no part of them may have raised the exit."""
    if not (rehearsal.is_enough and (cascade := rehearsal.zoo.cascade)):
        return 0
    shares = [x for x in SHARES if x <= cascade.most]
    parts = set(rehearsal.trials[0].parts.tolist()) - {-1}
    return min(rehearsal.highest(shares, without) for without in (None, *parts))


def lowered_for(zoo: Zoo, alpha: float, table: Floats, outliers: Floats) -> Zoo:
    """With an exit at which these, which it has just learnt, get the full look."""
    trial = Trial("known outliers", table, np.full(len(table), -1), outliers)
    shares = [zoo.exit, *(x for x in SHARES if x < zoo.exit)]
    return zoo.with_exit(Rehearsal(zoo, alpha, [trial]).highest(shares))


def describe_exit(rehearsal: Rehearsal, share: float) -> list[str]:
    if not rehearsal.is_enough:
        return [] if share else ["Every image gets the full look: they are too few to try a first."]
    counts = ", ".join(
        f"{exits(x, share or SHARES[-1]).sum():,} of {len(x):,} {kind}"
        for kind, x in rehearsal.picked().items()
        if len(x)
    )
    if not share:
        return [
            "Every image gets the full look, since the first is too blind to what is unusual here. "
            f"With half of the normal images exiting, it would let through {counts}."
        ]
    return [
        f"About {share:.0%} of normal images exit after a first look. Of those that the full look "
        f"picks out, it lets through {counts}. `--exit 0` gives every image the full look."
    ]
