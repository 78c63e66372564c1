"""What every score provides. Higher always means more unusual."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from typing import ClassVar

import numpy as np

from oodgate.arrays import Array, Floats, Ints
from oodgate.schema import Strict
from oodgate.scores.index import ON_CPU, Indexes

State = Mapping[str, Array]
"""What a score learnt from the reference images. Plain arrays, so that it can be stored."""

Scorer = Callable[[Floats], Floats]
"""From a model's output, (images, dimensions), to one score an image."""

LeftOutScorer = Callable[[Floats, Ints], Floats]
"""Also takes each image's group, and scores it as if that group had not been reference images."""

OTHER_SCORES = "@scores"
"""As an output: the scores of the model's other detectors, (images, detectors)."""
ALL_VECTORS = "@vectors"
"""As an output: all of the model's vectors, each at unit length, end to end."""


class Located(ABC):
    """A scorer that also says where in the image its score comes from."""

    @abstractmethod
    def locate(self, outputs: Array) -> tuple[Floats, Floats]:
        """The scores, (images,), and maps over the model's input, (images, rows, columns)."""

    def __call__(self, outputs: Array) -> Floats:
        return self.locate(outputs)[0]


class Score(Strict):
    """A way to score one output of a model. Its fields are its keys in a zoo file.

    A new score needs only `load`, and usually `fit`.
    """

    reads: ClassVar[str] = "features"
    """The output that the score reads unless the zoo names another."""
    reads_patches: ClassVar[bool] = False
    """If so, that output is (images, rows, columns, channels)."""
    needs_alignment: ClassVar[bool] = False
    """If so, it is left out unless the reference images show the same things in the same places."""
    votes_alone: ClassVar[bool] = False
    """If so, it has a vote of its own even in a model with a fused score."""
    learns: ClassVar[bool] = True
    """If not, `fit` only checks the output, and a sample of the reference images will do."""
    most_images: ClassVar[int | None] = None
    """A random sample of this many reference images is all that `fit` needs."""
    learns_from_outliers: ClassVar[bool] = False
    """If so, `fit` also gets the known outliers, and its labels say which rows they are."""
    portable: ClassVar[bool] = False
    """If so, beside a GPU its scorer gets tensors there, and must neither read them nor branch on
    them. It takes its arrays from `indexes.hold` and its functions from `arrays.library_of`.
    Subclasses do not inherit this, since they may compute in NumPy."""
    concern: ClassVar[str] = "as a whole it is unlike the normal images"
    """What a high score says of an image, in words."""

    def fit(self, reference: Floats, labels: Ints | None) -> State:
        """Learn from the reference images' outputs, (images, dimensions), and class numbers."""
        return {}

    @property
    def has_closed_form(self) -> bool:
        """Whether one fit can leave out any group of images. If not, calibration splits them."""
        return not self.learns

    def fit_leaving_out(
        self, reference: Floats, labels: Ints | None, groups: Ints
    ) -> tuple[State, LeftOutScorer]:
        """Like `fit`, for a score with a closed form. Look-alikes share a number in `groups`."""
        assert not self.learns, "a score that learns must say how to leave a group out"
        scorer = self.load(state := self.fit(reference, labels))
        return state, lambda outputs, _: scorer(outputs)

    def widened(self, state: State, more: Floats, references: int) -> State:
        """What was learnt from that many reference images, with `more` normal ones taken in."""
        return state

    @abstractmethod
    def load(self, state: State, indexes: Indexes = ON_CPU) -> Scorer:
        """`indexes` says on which device to search for neighbours, if the score does."""


def is_portable(score: Score) -> bool:
    return bool(vars(type(score)).get("portable"))


class ClosedForm(Score):
    """A score that is always fitted so that it can leave out a group."""

    @property
    def has_closed_form(self) -> bool:
        return True

    def fit(self, reference: Floats, labels: Ints | None) -> State:
        return self.fit_leaving_out(reference, labels, np.arange(len(reference)))[0]

    @abstractmethod
    def fit_leaving_out(
        self, reference: Floats, labels: Ints | None, groups: Ints
    ) -> tuple[State, LeftOutScorer]: ...


def by_group(groups: Ints, reference_groups: Ints) -> Iterator[tuple[Ints, Ints]]:
    """For each of the images' groups, its rows among them and among the reference images."""
    for group in np.unique(groups):
        yield np.flatnonzero(groups == group), np.flatnonzero(reference_groups == group)
