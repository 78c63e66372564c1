"""Scores, by the name that a zoo file uses. Higher always means more unusual."""

from oodgate.scores.base import Score, Scorer, State
from oodgate.scores.discriminant import Discriminant
from oodgate.scores.fused import Fused
from oodgate.scores.kernel import Kernel
from oodgate.scores.knn import Knn
from oodgate.scores.known import Known
from oodgate.scores.local import Local
from oodgate.scores.logits import Energy, MaxLogit, Msp
from oodgate.scores.mahalanobis import Mahalanobis
from oodgate.scores.marked import Marked
from oodgate.scores.patches import Patches
from oodgate.scores.places import Places
from oodgate.scores.residual import Residual
from oodgate.scores.texture import Texture
from oodgate.scores.whitened import Whitened

__all__ = ["SCORES", "Score", "Scorer", "State"]

SCORES: dict[str, type[Score]] = {
    "knn": Knn,
    "local": Local,
    "residual": Residual,
    "mahalanobis": Mahalanobis,
    "whitened": Whitened,
    "discriminant": Discriminant,
    "kernel": Kernel,
    "texture": Texture,
    "msp": Msp,
    "maxlogit": MaxLogit,
    "energy": Energy,
    "patches": Patches,
    "places": Places,
    "known": Known,
    "marked": Marked,
    "fused": Fused,
}
