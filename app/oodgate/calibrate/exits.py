"""How many normal images may exit after the first look: as many as cost the gate few outliers."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from oodgate.arrays import Floats, Ints
from oodgate.calibrate.dividing import Samples, Sources, model_vectors
from oodgate.calibrate.fitting import fit, parts_of, rows_of
from oodgate.calibrate.folds import Fitted
from oodgate.calibrate.trial import stand_in_scores
from oodgate.errors import CalibrationError, UsageError
from oodgate.features.extraction import Progress
from oodgate.features.models import Models
from oodgate.gate.detectors import Detectors
from oodgate.scores.table import NamedScores
from oodgate.stats.cascade import Plainness, exits
from oodgate.zoo.spec import MOST_EXIT, Zoo

SHARES = (0.85, 0.8, 0.75, 0.7, 0.6, 0.5)  # under a half, the first look would not pay for itself

# The faintest outliers are like the most unusual normal images, and real ones stand farther out.
_UNUSUAL, _MOST_UNUSUAL_LOST = 0.1, 0.25
_MOST_LOST = 0.1  # of the stand-ins, or of the known outliers, that the full look would catch
_FEWEST_REHEARSED, _MOST_REHEARSED = 100, 1200


@dataclass(frozen=True)
class Rehearsal:
    """Rows of scores, from detectors that had not seen the normal images."""

    zoo: Zoo
    alpha: float
    normal: Floats
    stand_ins: Floats
    outliers: Floats

    def lost(self, share: float) -> dict[str, tuple[int, int]]:
        """Of each kind of image that the full look picks out: how many would exit, of how many."""
        first, full = (self._plainness(x) for x in (self.zoo.first_voters, self.zoo.voters))
        picked = {"normal": first[0][full[0] <= _UNUSUAL]}
        picked["stand_ins"], picked["outliers"] = (first[i][full[i] <= self.alpha] for i in (1, 2))
        return {kind: (int(exits(x, share).sum()), len(x)) for kind, x in picked.items()}

    def allows(
        self, share: float, kinds: Sequence[str] = ("normal", "stand_ins", "outliers")
    ) -> bool:
        lost, most = self.lost(share), {"normal": _MOST_UNUSUAL_LOST}
        return all(lost[x][0] <= most.get(x, _MOST_LOST) * lost[x][1] for x in kinds)

    def _plainness(self, voters: list[str]) -> list[Floats]:
        normal, *others = (
            NamedScores(self.zoo.column_names, x).of(voters)
            for x in (self.normal, self.stand_ins, self.outliers)
        )
        plainness = Plainness(normal, self.zoo.weights_of(voters))
        return [plainness.own, *map(plainness, others)]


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
    # Without folds, a quarter of the reference images are tried.
    images = len(sources.sets[0]) / (1 if sources.in_folds else 4 if sources.sets[1:] else 6)
    if share == 0 or zoo.per_class or (share is None and images < _FEWEST_REHEARSED):
        return zoo.full_look
    return zoo.with_exit(share)


def rehearse(
    zoo: Zoo,
    models: Models,
    samples: Samples,
    labels: Ints | None,
    fitted: Fitted,
    alpha: float,
    seed: int,
    progress: Progress,
) -> Rehearsal:
    """On the reference images alone. With folds they have their scores already."""
    images, normal, unseen = samples.reference.images, fitted.scores, fitted.unseen
    if samples.folds is None:
        rows = np.flatnonzero(~fitted.suspects)[:_MOST_REHEARSED]
        groups = samples.reference.groups[rows]
        held = parts_of(len(rows), groups, seed)[0]
        known = model_vectors(samples.outliers) if samples.outliers else None
        rest = rows_of(images.outputs, rows[~held])
        try:
            states = fit(
                zoo,
                rest,
                None if labels is None else labels[rows[~held]],
                seed,
                groups[~held],
                known,
            )
        except CalibrationError:  # a part of the images is too few: nothing can be said
            return Rehearsal(zoo, alpha, *[normal[:0]] * 3)
        unseen = [(rows[held], states)]
    parts = [(images.take(x), Detectors(zoo, states, models.indexes)) for x, states in unseen]
    first_images, detectors = parts[0]
    if samples.folds is None:
        normal = detectors(first_images.outputs)
    stand_ins = np.vstack(
        [normal[:0], *itertools.chain(*stand_in_scores(parts, models, progress).values())]
    )
    outliers = detectors(samples.outliers.outputs) if samples.outliers else normal[:0]
    return Rehearsal(zoo, alpha, normal, stand_ins, outliers)


def choose_exit(rehearsal: Rehearsal, folds: Ints | None) -> float:
    """With folds the normal images are the table's, so none of them may have raised the exit."""
    zoo, alpha, normal = rehearsal.zoo, rehearsal.alpha, rehearsal.normal
    if len(normal) < _FEWEST_REHEARSED:
        return 0
    parts = [rehearsal] + [
        Rehearsal(zoo, alpha, normal[folds != fold], rehearsal.stand_ins, rehearsal.outliers)
        for fold in (np.unique(folds) if folds is not None else ())
    ]
    shares = [x for x in SHARES if zoo.cascade and x <= zoo.cascade.most]
    return next((share for share in shares if all(x.allows(share) for x in parts)), 0)


def lowered_for(zoo: Zoo, alpha: float, table: Floats, outliers: Floats) -> Zoo:
    """With an exit at which these, which it has just learnt, get the full look."""
    rehearsal = Rehearsal(zoo, alpha, table, outliers[:0], outliers)
    shares = [zoo.exit, *(x for x in SHARES if x < zoo.exit)]
    return zoo.with_exit(next((x for x in shares if rehearsal.allows(x, ["outliers"])), 0))


def describe_exit(rehearsal: Rehearsal, share: float) -> list[str]:
    if len(rehearsal.normal) < _FEWEST_REHEARSED:
        return [] if share else ["Every image gets the full look: they are too few to try a first."]
    words = {
        "normal": "most unusual normal images",
        "stand_ins": "damaged images",
        "outliers": "known outliers",
    }
    lost = rehearsal.lost(share or SHARES[-1])
    counts = ", ".join(f"{x:,} of {y:,} {words[kind]}" for kind, (x, y) in lost.items() if y)
    if not share:
        return [
            "Every image gets the full look, since the first is too blind to what is unusual here. "
            f"With half of the normal images exiting, it would let through {counts}."
        ]
    return [
        f"About {share:.0%} of normal images exit after a first look. Of those that the full look "
        f"picks out, it lets through {counts}. `--exit 0` gives every image the full look."
    ]
