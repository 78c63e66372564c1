"""One detector as a zoo file describes it."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, ConfigDict, PositiveFloat, model_validator

from oodgate.schema import Strict
from oodgate.scores import SCORES, Score
from oodgate.scores.base import ALL_VECTORS, OTHER_SCORES

HEAD = "head"  # the output that a head trained at calibration time adds to a model
DERIVED = (OTHER_SCORES, ALL_VECTORS)


def _safe_name(name: str) -> str:
    """Names end up in headers, metric labels and the keys of stored arrays."""
    if not re.fullmatch(r"[A-Za-z0-9_.-]{1,64}", name):
        raise ValueError("a name may hold letters, digits, '.', '_' and '-', and 64 at most")
    return name


Name = Annotated[str, AfterValidator(_safe_name)]


Output = Annotated[str, AfterValidator(lambda x: x if x in DERIVED else _safe_name(x))]


class DetectorSpec(Strict):
    """One output of a model and one score. Any further keys are the score's options."""

    model_config = ConfigDict(extra="allow")

    score: str
    name: Name
    output: Output
    weight: PositiveFloat = 1.0
    """Its share of the vote or, in a model with a fused score, its share of that."""
    needs_labels: bool = False
    """Leave it out where the images have no classes. One that reads the head always is."""

    @model_validator(mode="before")
    @classmethod
    def _fill_in(cls, keys: Any) -> Any:
        if not isinstance(keys, dict):
            return keys
        score = keys.get("score")
        if not isinstance(score, str) or score not in SCORES:
            raise ValueError(f"score is {score!r}, and must be one of {', '.join(SCORES)}")
        SCORES[score](**{key: value for key, value in keys.items() if key not in cls.model_fields})
        return {"name": score, "output": SCORES[score].reads} | keys

    @property
    def reads_head(self) -> bool:
        return self.output.partition("-")[0] == HEAD

    @property
    def reads_scores(self) -> bool:
        return self.output == OTHER_SCORES

    @property
    def method(self) -> Score:
        return SCORES[self.score](**self.model_extra or {})
