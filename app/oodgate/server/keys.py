"""API keys, sent as `Authorization: Bearer KEY` or `X-API-Key: KEY`."""

import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Annotated, Any, Self

from fastapi import Depends, HTTPException, Request
from fastapi.security import APIKeyHeader, HTTPAuthorizationCredentials, HTTPBearer

from oodgate.errors import UsageError
from oodgate.gate_names import NAME

_Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]
_Header = Annotated[str | None, Depends(APIKeyHeader(name="X-API-Key", auto_error=False))]


@dataclass(frozen=True)
class Key:
    secret: str = field(repr=False)
    gates: tuple[str, ...] = ("*",)
    """Names, or patterns of them."""

    @classmethod
    def parse(cls, text: str) -> Self:
        """From `line-1,line-2=SECRET`."""
        names, _, secret = text.partition("=")
        gates = tuple(name.strip() for name in names.split(","))
        if not (secret.strip() and all(NAME.fullmatch(x.replace("*", "x")) for x in gates)):
            raise UsageError("a key for some gates is written as NAME[,NAME...]=KEY")
        return cls(secret, gates)


@dataclass(frozen=True)
class Keys:
    api: str | None = field(default=None, repr=False)
    admin: str | None = field(default=None, repr=False)
    gate_api: tuple[Key, ...] = ()
    gate_admin: tuple[Key, ...] = ()

    def __post_init__(self) -> None:
        if any(key and not key.strip() for key in (self.api, self.admin)):
            raise UsageError("a key must not be blank")
        of_clients = {x.secret.strip() for x in self._of_clients}
        if any(x.secret.strip() in of_clients for x in self.for_admin):
            raise UsageError("the admin key must differ from the API key, which every client has")

    @property
    def for_admin(self) -> list[Key]:
        return [*([Key(self.admin)] if self.admin else []), *self.gate_admin]

    @property
    def for_detection(self) -> list[Key]:
        """Empty if it is open to all."""
        return self._of_clients and self._of_clients + self.for_admin

    @property
    def _of_clients(self) -> list[Key]:
        return [*([Key(self.api)] if self.api else []), *self.gate_api]


def requiring_one_of(keys: Sequence[Key], gate_of: Callable[[Request], str]) -> Any:
    # A key from a secrets file often ends in a line break, which no header can hold.
    accepted = [(key.secret.strip().encode(), key.gates) for key in keys]

    async def check(request: Request, bearer: _Bearer, header: _Header) -> None:
        offered = [x.encode("latin-1") for x in (header, bearer and bearer.credentials) if x]
        opened = [y for key, y in accepted for x in offered if secrets.compare_digest(x, key)]
        if not opened:
            detail = "this route needs a valid key, as Authorization: Bearer KEY"
            raise HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})
        if not any(fnmatchcase(gate_of(request), x) for gates in opened for x in gates):
            raise HTTPException(403, "this key is for other gates")

    return Depends(check)
