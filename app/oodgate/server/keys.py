"""API keys, sent as `Authorization: Bearer KEY` or `X-API-Key: KEY`."""

import secrets
from dataclasses import dataclass, field
from typing import Annotated, Any

from fastapi import Depends, HTTPException
from fastapi.security import APIKeyHeader, HTTPAuthorizationCredentials, HTTPBearer

from oodgate.errors import UsageError

_Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]
_Header = Annotated[str | None, Depends(APIKeyHeader(name="X-API-Key", auto_error=False))]


@dataclass(frozen=True)
class Keys:
    api: str | None = field(default=None, repr=False)
    admin: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if any(key and not key.strip() for key in (self.api, self.admin)):
            raise UsageError("a key must not be blank")
        if self.admin and self.api and self.admin.strip() == self.api.strip():
            raise UsageError("the admin key must differ from the API key, which every client has")


def requiring(*keys: str | None) -> Any:
    """A route dependency that lets in any of these keys."""
    # A key from a secrets file often ends in a line break, which no header can hold.
    accepted = [key.strip().encode() for key in keys if key]

    async def check(bearer: _Bearer, header: _Header) -> None:
        offered = [x.encode("latin-1") for x in (header, bearer and bearer.credentials) if x]
        if not any(secrets.compare_digest(x, key) for x in offered for key in accepted):
            detail = "this route needs a valid key, as Authorization: Bearer KEY"
            raise HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})

    return Depends(check)
