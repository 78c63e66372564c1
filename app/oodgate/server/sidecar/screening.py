"""The sidecar's decision on a request, in any protocol: forward it, block it, or refuse it."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from oodgate import defaults, errors
from oodgate.features.models import ImageOrError
from oodgate.replica.intake import Intake
from oodgate.replica.recorder import Origin
from oodgate.replica.service import Service
from oodgate.server.logs import request_id
from oodgate.server.paging import paged
from oodgate.server.problems import Problem, problem, problem_for
from oodgate.server.sidecar.settings import SidecarSettings
from oodgate.stats.bh import bh_statistic
from oodgate.store.history import Mode
from oodgate.verdict import Verdict

log = logging.getLogger(__name__)

_MARKED_RECORDS = 32  # servers limit the length of a header

# Any other error is the gate's own failure.
_CLIENT_ERRORS = (
    errors.UsageError,
    errors.ImageError,
    errors.NoGateError,
    errors.RequestTooLargeError,
    errors.SlowClientError,
)


class UnsurePathError(errors.UsageError):
    """No `--pass-path` excuses it, since the image would have had a gate."""


class Blocked(Problem):
    verdict: str
    p_value: float
    results: list[Verdict]


@dataclass(frozen=True)
class Finding:
    """What the gate made of a request. A flagged image settles it, whatever else went wrong."""

    verdict: str = "unchecked"
    p_value: float = 1.0
    verdicts: list[Verdict] = field(default_factory=list)
    error: Exception | None = None

    @property
    def gate_failed(self) -> bool:
        return self.error is not None and not isinstance(self.error, _CLIENT_ERRORS)

    def marks(self) -> dict[str, str]:
        records = [x.record for x in self.verdicts if x.record][:_MARKED_RECORDS]
        marks = self._verdict_marks() | ({"X-OOD-Record": ",".join(records)} if records else {})
        unjudged = sum(x.pages - 1 for x in self.verdicts if x.pages)
        return marks | ({"X-OOD-Unjudged-Pages": str(unjudged)} if unjudged else {})

    def _verdict_marks(self) -> dict[str, str]:
        if self.verdict == "unchecked":
            reason = problem_for(self.error).kind if self.error else "no-body"
            return {"X-OOD-Verdict": self.verdict, "X-OOD-Reason": reason}
        models = (name for x in self.verdicts for name in x.active_models if self.verdict == "ood")
        return {
            "X-OOD-Verdict": self.verdict,
            "X-OOD-P-Value": str(self.p_value),
            "X-OOD-Models": ",".join(dict.fromkeys(models)),
        }


def failure(error: Exception) -> Finding:
    """For a request whose images could not be judged."""
    if not isinstance(
        error, (*_CLIENT_ERRORS, errors.OverloadedError, errors.GateUnavailableError)
    ):
        log.error("%s", error, exc_info=not isinstance(error, errors.OodgateError))
    return Finding(error=error.with_traceback(None))  # which leads to the images


@dataclass(frozen=True)
class Decision:
    refusal: Problem | None
    marks: dict[str, str]
    logged: dict[str, object]
    """Fields for the request's log line."""


class Screening:
    def __init__(self, intake: Intake, settings: SidecarSettings, mode: Mode) -> None:
        """Only a `Service` can judge. Any other stands in where a request has no gate."""
        self.intake, self._settings, self._mode = intake, settings, mode

    def decide(self, finding: Finding, path: str) -> Decision:
        """It also counts the request."""
        refusal, marks = self._refusal(finding, path), finding.marks()
        if self.intake.name not in ("", defaults.GATE):
            marks["X-OOD-Gate"] = self.intake.name
        if finding.gate_failed:
            marks["X-OOD-Failure"] = "closed" if refusal else "open"
        action, reason = "refused" if refusal else "forwarded", marks.get("X-OOD-Reason")
        self.intake.count_sidecar(action, finding.verdict, reason or "")
        logged: dict[str, object] = {"action": action, "verdict": finding.verdict, "reason": reason}
        if finding.verdicts:
            logged |= {"p_value": finding.p_value, "calibration": finding.verdicts[0].calibration}
        return Decision(refusal, marks, logged)

    async def judge(self, images: Sequence[ImageOrError]) -> Finding:
        service = self.intake
        assert isinstance(service, Service)
        live, origin = service.current, Origin("sidecar", request_id.get())
        gate = live.gate
        async with paged(service, images, self._settings.all_pages) as (pages, _):
            _, results = await service.judge(
                live, pages, gate.alpha, gate.rule, origin=origin, may_exit=True
            )
        verdicts = [x for x in results if isinstance(x, Verdict)]
        p_value = self._combined([x.p_value for x in verdicts]) if verdicts else 1.0
        if p_value <= live.gate.alpha:
            return Finding("ood", p_value, verdicts)
        # An unreadable image comes first: `--on-failure open` does not excuse it.
        for kind in (errors.ImageError, errors.EngineError, errors.DeadlineError):
            if failed := [x for x in results if isinstance(x, kind)]:
                return Finding(p_value=p_value, verdicts=verdicts, error=failed[0])
        return Finding("id", p_value, verdicts)

    def _combined(self, p_values: list[float]) -> float:
        """The smallest alpha at which the policy would block a request with these images."""
        if self._settings.policy == "any" or len(p_values) == 1:
            return min(p_values)
        return float(bh_statistic(np.array(p_values), np.ones(len(p_values))))

    def _refusal(self, finding: Finding, path: str) -> Problem | None:
        settings = self._settings
        if self._mode == "shadow":
            return None
        if finding.verdict == "ood":
            flagged = sum(x.is_ood for x in finding.verdicts)
            detail = f"out of distribution: {flagged} of the {len(finding.verdicts)} images"
            return Blocked(
                **problem(422, "out-of-distribution", detail).model_dump(exclude={"error"}),
                verdict=finding.verdict,
                p_value=finding.p_value,
                results=finding.verdicts,
            )
        if finding.error is None:
            return None
        if isinstance(finding.error, errors.NoGateError) and settings.unmatched == "pass":
            return None
        excused = settings.on_failure == "open" if finding.gate_failed else settings.passes(path)
        excused &= not isinstance(finding.error, UnsurePathError)
        return None if excused else problem_for(finding.error)
