"""Which gate judges a request to the sidecar: by a table of paths, or by its model's name."""

import re
from fnmatch import fnmatchcase

from oodgate.errors import GateUnavailableError, NoGateError
from oodgate.replica.gates import Gates
from oodgate.server.sidecar.screening import Finding, Screening, UnsurePathError, failure
from oodgate.server.sidecar.settings import SidecarSettings

# Open Inference, TF Serving and KServe v1, and TorchServe.
_MODEL = re.compile(r"/(?:v1/models/([^/:]+)|(?:models|predictions|explanations)/([^/]+))", re.I)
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
        others = self._gates.slots.keys() - {self._gates.main}
        return bool(others or self._settings.routes or self._settings.unmatched != "default")

    @property
    def any_in_shadow(self) -> bool:
        return any(Screening(x, self._settings).in_shadow for x in self._gates.loaded)

    @property
    def before_a_choice(self) -> Screening:
        """For a request that fails before its gate is known. It is in shadow only if all are."""
        gates, each = self._gates, [Screening(x, self._settings) for x in self._gates.loaded]
        if not self.has_choices and each:
            return each[0]
        rest = self._settings.mode == "shadow" or len(each) == len(gates.slots) > 0
        return Screening(gates.front, self._settings, rest and all(x.in_shadow for x in each))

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
            raise UnsurePathError("the classifier might take this path for another model's")
        for pattern, name in settings.routes:
            if fnmatchcase(path, pattern):
                if name not in gates.slots:  # which `--unmatched pass` must not let through
                    raise GateUnavailableError(f"its route leads to {name}, which is no gate yet")
                return name
        found = _MODEL.search(path)
        if found and (model := "".join(found.groups(""))) in gates.slots:
            return model
        return gates.main if settings.unmatched == "default" else None
