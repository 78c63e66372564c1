"""Which gate judges a request to the sidecar: by a table of paths, or by its model's name."""

import re
from fnmatch import fnmatchcase

from oodgate.errors import GateUnavailableError, NoGateError, UsageError
from oodgate.replica.gates import Gates
from oodgate.server.sidecar.screening import Finding, Screening, failure
from oodgate.server.sidecar.settings import SidecarSettings

# Open Inference, TF Serving and KServe v1, and TorchServe.
_MODEL = re.compile(
    r"/(?:v2/models/([^/]+)|v1/models/([^/:]+)|(?:predictions|explanations)/([^/]+))"
)
_UNSURE = re.compile(r"/\.\.?(/|$)|//|[\\%;]")


def path_of_model(model: str) -> str:
    """What a gRPC call is routed by."""
    return f"/v2/models/{model}/infer"


class Routing:
    def __init__(self, gates: Gates, settings: SidecarSettings) -> None:
        self._gates, self._settings = gates, settings
        self._without_a_gate = Screening(gates.front, settings)

    @property
    def has_choices(self) -> bool:
        settings = self._settings
        return (
            bool(settings.routes) or settings.unmatched != "default" or len(self._gates.slots) > 1
        )

    @property
    def before_a_choice(self) -> Screening:
        """For a request that fails before its gate is known. Where any is in shadow, so is it."""
        each = [Screening(x, self._settings) for x in self._gates.loaded]
        if not self.has_choices and each:
            return each[0]
        return Screening(self._gates.front, self._settings, any(x.in_shadow for x in each))

    async def screening_for(self, path: str) -> tuple[Screening, Finding | None]:
        """With a finding, if there is no gate to judge it."""
        try:
            if (name := self._name_for(path)) not in self._gates.slots:
                raise NoGateError("no gate matches the request's path or model")
            return Screening(await self._gates.get(name), self._settings), None
        except Exception as error:
            return self._without_a_gate, failure(error)

    def _name_for(self, path: str) -> str | None:
        gates, settings = self._gates, self._settings
        if not self.has_choices:
            return gates.main
        if _UNSURE.search(path):
            raise UsageError("the classifier might take this path for another model's")
        for pattern, name in settings.routes:
            if fnmatchcase(path, pattern):
                if name not in gates.slots:  # which `--unmatched pass` must not let through
                    raise GateUnavailableError(f"its route leads to {name}, which is no gate yet")
                return name
        found = _MODEL.search(path)
        if found and (model := "".join(found.groups(""))) in gates.slots:
            return model
        return gates.main if settings.unmatched == "default" else None
