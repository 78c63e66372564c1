"""The base of everything that is read from a zoo file or written to a manifest."""

import hashlib
import json
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError


class Strict(BaseModel):
    """Frozen, and strict about unknown keys: a typing mistake is an error, not a default."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


def digest(*parts: Any) -> str:
    """The SHA-256 of JSON values and records, whatever the order of their keys."""
    text = json.dumps(parts, sort_keys=True, default=lambda part: part.model_dump(mode="json"))
    return hashlib.sha256(text.encode()).hexdigest()


def explain(error: ValidationError) -> str:
    """Pydantic's findings on one line, each behind the key that it is about."""
    findings = []
    for finding in error.errors():
        place = "".join(f"[{x}]" if isinstance(x, int) else f".{x}" for x in finding["loc"])
        message = finding["msg"].removeprefix("Value error, ")
        if finding["type"] == "extra_forbidden":
            message = "unknown key"
        findings.append(f"{place.lstrip('.')}: {message}" if place else message)
    return "; ".join(findings)
