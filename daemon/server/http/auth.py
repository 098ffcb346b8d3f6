"""Who may do what over HTTP, and reading a request's body within its limit."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import get_args

from starlette.exceptions import HTTPException
from starlette.requests import Request

from habitd.daemon.agent.payloads import MOST_BYTES, decode_payload
from habitd.daemon.config import secret
from habitd.daemon.config.network import Right, Token, is_loopback
from habitd.store.errors import HabitError

SHORTEST_TOKEN = 16

_ALL = frozenset[Right](get_args(Right))
_CHALLENGE = {"www-authenticate": "Bearer"}


@dataclass(frozen=True)
class Caller:
    rights: frozenset[Right]
    agents: frozenset[str] | None = None  # None is all
    proven: bool = True

    def sees(self, agent: str) -> bool:
        return self.agents is None or agent in self.agents

    def needs(self, right: Right, agent: str | None = None, *, proof: bool = False) -> None:
        if not self.proven and (proof or not self.rights):
            raise HTTPException(401, f"this needs a token with the scope {right}", _CHALLENGE)
        if right not in self.rights:
            raise HTTPException(403, f"this token lacks the scope {right}")
        if agent is not None and not self.sees(agent):
            raise HTTPException(403, "this token is for other agents")


OWNER = Caller(_ALL)
"""Whoever can read the data folder, where the commands find their token."""
_LOCAL = Caller(_ALL, proven=False)  # on this machine, while the config has no token
_NO_RIGHTS = Caller(frozenset(), frozenset(), proven=False)


class Access:
    def __init__(self, owners_token: str, tokens: Mapping[str, Token]) -> None:
        self._anonymous = _NO_RIGHTS if tokens else _LOCAL
        self._callers = {_digest(owners_token): OWNER}
        for name, token in tokens.items():
            key = f"tokens.{name}.file"
            if len(text := secret.read_token(token.file, key)) < SHORTEST_TOKEN:
                raise HabitError(f"{key}: a token needs {SHORTEST_TOKEN} characters or more")
            if _digest(text) in self._callers:
                raise HabitError(f"{key} holds the same token as another file")
            self._callers[_digest(text)] = Caller(token.scopes, token.agents)

    def caller(self, request: Request) -> Caller:
        headers = request.headers
        ours = [f"{scheme}://{headers.get('host')}" for scheme in ("http", "https")]
        site = headers.get("sec-fetch-site", "none")
        if headers.get("origin", ours[0]) not in ours or site not in ("none", "same-origin"):
            raise HTTPException(403, "requests from other web pages are refused")
        scheme, _, offered = headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and (known := self._callers.get(_digest(offered.strip()))):
            return known
        if self._anonymous is _NO_RIGHTS and scheme:
            raise HTTPException(401, "the token is unknown", _CHALLENGE)
        # A page can make its own name resolve to this machine, and is then of the same origin.
        if self._anonymous is _LOCAL and not is_loopback(_host(headers.get("host", ""))):
            raise HTTPException(403, "without a token, the Host must be localhost or its address")
        return self._anonymous


def _digest(token: str) -> bytes:
    """Tokens are looked up by digest, so that the time taken says nothing about them."""
    return hashlib.sha256(token.encode()).digest()


def _host(header: str) -> str:
    name, colon, port = header.rpartition(":")
    return name if colon and port.isdigit() else header


async def body_text(request: Request, most: int = MOST_BYTES) -> str:
    """The request's body. Reading stops at `most` bytes."""
    raw = bytearray()
    async for chunk in request.stream():
        raw += chunk
        if len(raw) > most:
            break
    return decode_payload(bytes(raw), most)
