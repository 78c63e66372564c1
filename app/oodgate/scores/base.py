"""What every score provides. Higher always means more unusual."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import ClassVar

from oodgate.arrays import Array, Floats, Ints
from oodgate.schema import Strict
from oodgate.scores.index import ON_CPU, Indexes

State = Mapping[str, Array]
"""What a score learnt from the reference images. Plain arrays, so that it can be stored."""

Scorer = Callable[[Floats], Floats]
"""From a model's output, (images, dimensions), to one score an image."""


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

    Calibration, like serving, scores through `load(state)`, so the two cannot differ.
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

    def widened(self, state: State, more: Floats, references: int) -> State:
        """What was learnt from that many reference images, with `more` normal ones taken in."""
        return state

    @abstractmethod
    def load(self, state: State, indexes: Indexes = ON_CPU) -> Scorer:
        """`indexes` says on which device to search for neighbours, if the score does."""


def is_portable(score: Score) -> bool:
    return bool(vars(type(score)).get("portable"))
