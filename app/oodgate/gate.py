"""Images in, verdicts out."""

import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from PIL import Image

from oodgate import defaults
from oodgate.arrays import Floats
from oodgate.errors import ImageError, UsageError
from oodgate.folders import read_file
from oodgate.judge import Judge
from oodgate.probes import load_models, verify
from oodgate.scoring import Scoring
from oodgate.selection import Selector
from oodgate.store import Calibration, open_store
from oodgate.verdict import Selection, Verdict
from oodgate.zoo.extraction import BATCH
from oodgate.zoo.models import Models, Prepared
from oodgate.zoo.runtime import Runtime

ImageSource = bytes | str | os.PathLike[str] | Image.Image
"""An image file's content, its path, or an image that Pillow has opened."""


class Gate:
    """A calibration and its models, loaded and checked against each other. Safe across threads.

    >>> gate = Gate.load("calibration_store")
    >>> gate.detect("photo.jpg").verdict
    'id'
    """

    def __init__(
        self,
        calibration: Calibration,
        runtime: Runtime | Models | None = None,
        *,
        alpha: float = defaults.ALPHA,
        rule: str = defaults.RULE,
        max_pixels: int = defaults.MAX_PIXELS,
    ) -> None:
        """`runtime` says how to load the models, or is the models, already loaded."""
        self.calibration = calibration
        self.alpha, self.rule, self.max_pixels = alpha, rule, max_pixels
        self.judge = Judge(calibration)
        self.judge.check(alpha, rule)
        if isinstance(runtime, Models):
            self.models = runtime
        else:
            self.models = load_models(calibration, runtime or Runtime())
        verify(calibration, self.models)
        self.scoring = Scoring(calibration.manifest.zoo, calibration.states)

    @classmethod
    def load(
        cls,
        store: str | Path = defaults.STORE,
        calibration: str | None = None,
        *,
        alpha: float = defaults.ALPHA,
        rule: str = defaults.RULE,
        max_pixels: int = defaults.MAX_PIXELS,
        runtime: Runtime | None = None,
    ) -> "Gate":
        """Open a store's active calibration, or another by its id."""
        loaded = open_store(store).load(calibration)
        return cls(loaded, runtime, alpha=alpha, rule=rule, max_pixels=max_pixels)

    def detect(
        self, image: ImageSource, *, alpha: float | None = None, rule: str | None = None
    ) -> Verdict:
        """The verdict on one image. Raises `ImageError` if it cannot be read."""
        [result] = self.detect_many([image], alpha=alpha, rule=rule)
        if isinstance(result, ImageError):
            raise result
        return result

    def detect_many(
        self, images: Iterable[ImageSource], *, alpha: float | None = None, rule: str | None = None
    ) -> list[Verdict | ImageError]:
        """Verdicts in order. An image that cannot be read has its error in its place."""
        return list(self.detect_each(images, alpha=alpha, rule=rule))

    def detect_each(
        self, images: Iterable[ImageSource], *, alpha: float | None = None, rule: str | None = None
    ) -> Iterator[Verdict | ImageError]:
        """Like `detect_many`, but lazy, for more images than fit in memory."""
        return self.judge.decide_each(self.score_many(images), *self.settings(alpha, rule))

    def select(
        self, images: Iterable[ImageSource], *, alpha: float | None = None, score: str = "energy"
    ) -> tuple[list[Verdict | ImageError], Selection]:
        """Judge a batch by the nested dimension that best splits it. This has no guarantee."""
        alpha, _ = self.settings(alpha, None)
        return Selector(self.calibration, score).select(list(self.score_many(images)), alpha)

    def settings(self, alpha: float | None, rule: str | None) -> tuple[float, str]:
        """One call's alpha and rule, checked, with the gate's own for those left out."""
        settings = (self.alpha if alpha is None else alpha, self.rule if rule is None else rule)
        self.judge.check(*settings)
        return settings

    def score_many(self, images: Iterable[ImageSource]) -> Iterator[Floats | ImageError]:
        """Each image's row of scores, computed a batch at a time."""
        if isinstance(images, str | bytes):
            raise UsageError("expected several images; for one, use detect()")
        remaining = iter(images)
        while batch := [self.prepare(image) for image in itertools.islice(remaining, BATCH)]:
            readable = [image for image in batch if not isinstance(image, ImageError)]
            rows = iter(self.score(readable) if readable else ())
            yield from (image if isinstance(image, ImageError) else next(rows) for image in batch)

    def prepare(self, image: ImageSource) -> Prepared | ImageError:
        try:
            if isinstance(image, str | os.PathLike):
                image = read_file(Path(image))
            elif not isinstance(image, bytes | Image.Image):
                raise UsageError(
                    f"expected bytes, a path or a PIL image, not {type(image).__name__}"
                )
            return self.models.prepare(image, self.max_pixels)
        except ImageError as error:
            # Its traceback would keep the half-decoded picture alive.
            return type(error)(*error.args)

    def score(self, batch: Sequence[Prepared]) -> Floats:
        """Run each model once. Returns a row of scores an image, as `Scoring` does."""
        return self.scoring(self.models.run(batch))
