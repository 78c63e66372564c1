"""The check for outliers among a new version's normal images, by the version that it replaces."""

from collections.abc import Iterator, Sequence

import numpy as np

from oodgate.arrays import Bools, Floats
from oodgate.features.lookalikes import repeats_of
from oodgate.gate.judge import Judge
from oodgate.gate.kept_images import KeptImages, Rescored, are_related
from oodgate.stats.ranks import too_many_flagged
from oodgate.store import Calibration
from oodgate.text import printable

_NAMED = 50
_MOST_RAISED = 0.5  # standard deviations


def check_suspects(
    old: Calibration,
    new: Calibration,
    parts: Sequence[tuple[KeptImages, Rescored]],
    before: float,
    now: float,
) -> Iterator[str]:
    """Say so if `old` flags far too many of the images that `new` takes for normal.

    `parts` has those images, each as `old` sees them. The first part is the calibration images.
    """
    judged = parts[0][1].version
    judge, scores = Judge(judged), np.concatenate([seen.scores for _, seen in parts])
    is_new = np.ones(len(scores), dtype=bool)
    if not are_related(old, new):
        # Its own reference images look too normal to `old`, so its table stands in for them.
        is_new = ~np.concatenate([_are_references(old, seen) for _, seen in parts])
        typical = np.argsort(judge.p_values(judged.scores))
        spread = (np.arange((~is_new).sum()) + 0.5) / max((~is_new).sum(), 1)
        scores[~is_new] = judged.scores[typical[(spread * len(typical)).astype(int)]]
    if (share := np.mean(judge.p_values(scores) <= before)) > max(0.5, 2 * before):
        yield f"It takes images for normal of which {old.id} flags {share:.0%}."
        return

    scores, far = _centred(scores, judged)
    p, passes = judge.p_values(scores), np.ones(len(scores), dtype=bool)
    if parts[0][0].scores is not None:  # a reference image always passes
        passes[: len(new.scores)] = Judge(new).p_values(new.scores) > now
    suspects = (p <= before) & is_new
    lost = int((suspects & passes).sum())
    if 3 * lost < max(suspects.sum(), 1) or not too_many_flagged(p, before, len(judged.scores)):
        return
    yield (
        f"Its normal images seem to hold outliers. By {old.id}, {suspects.sum():,} of "
        f"{is_new.sum():,} new images stand out, where about {before * is_new.sum():.0f} are "
        f"expected. The new version would pass {lost:,} of those, and others like them."
    )
    names = [name for images, _ in parts for name in _names(images)]
    worst = [name for row in np.lexsort((-far, p)) if suspects[row] and (name := names[row])]
    if worst:
        more = f" and {len(worst) - _NAMED:,} more" if worst[_NAMED:] else ""
        listed = printable(", ".join(worst[:_NAMED]))
        yield f"Remove the outliers among these suspects, the most unusual first: {listed}{more}."


def _centred(scores: Floats, version: Calibration) -> tuple[Floats, Floats]:
    """Move the voters' medians to those of the version's table, and say how far out each row is.

    After a change of camera or season all scores rise, and a new threshold is the cure. With folds,
    fresh images score a little under the table. Either way, only what stands out from the rest of
    the images should count.
    """
    voters = [version.table.names.index(name) for name in version.manifest.zoo.voters]
    table, scores = version.scores[:, voters], scores.copy()
    usual, spread = np.median(table, axis=0), table.std(axis=0) + 1e-12
    rise = np.median(scores[:, voters], axis=0) - usual
    scores[:, voters] -= np.maximum(rise, -_MOST_RAISED * spread)
    return scores, ((scores[:, voters] - usual) / spread).max(axis=1)


def _are_references(version: Calibration, images: Rescored) -> Bools:
    known = {name: x for name, x in version.kept.reference.items() if name in images.vectors}
    if not known:
        return np.zeros(len(images.scores), dtype=bool)
    return repeats_of(known, {name: images.vectors[name] for name in known})


def _names(images: KeptImages) -> list[str | None]:
    keeper = images.keeper
    names = keeper.gallery if images.scores is None else keeper.table_names
    return [names.name(row) for row in range(len(images))]
