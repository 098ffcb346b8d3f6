"""A client of a running daemon."""

from dataclasses import dataclass, fields
from typing import Any, Self
from urllib.parse import quote

import httpx


class Refusal(Exception):
    """The daemon's error and HTTP status. The status is None if it could not be reached."""

    def __init__(self, message: str, status: int | None) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class Result:
    id: str
    output: Any
    confidence: float
    unsure: bool
    adapter: str | None
    memories: list[str]
    error: str | None = None


class Client:
    def __init__(
        self, url: str = "http://127.0.0.1:8737", *, token: str | None = None, timeout: float = 300
    ) -> None:
        headers = {"authorization": f"Bearer {token.strip()}"} if token else {}
        self._http = httpx.Client(base_url=url, headers=headers, timeout=timeout, trust_env=False)

    def ask(
        self,
        agent: str,
        input: str | dict[str, Any],
        *,
        id: str | None = None,
        subject: str | None = None,
    ) -> Result:
        """`input` is a text, or named fields. The same `id` again gets the stored result."""
        said = self._post(agent, "tasks", input=input, id=id, subject=subject)
        return Result(**{one.name: said.get(one.name) for one in fields(Result)})

    def feedback(
        self,
        agent: str,
        id: str,
        *,
        reward: float | None = None,
        expected: Any = None,
        comment: str | None = None,
    ) -> dict[str, Any] | None:
        """It is on disk, and counts, when this returns. Returns what became of the comment."""
        said = {"id": id, "reward": reward, "expected": expected, "comment": comment}
        note: dict[str, Any] | None = self._post(agent, "feedback", **said).get("note")
        return note

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _post(self, agent: str, route: str, **body: object) -> Any:
        try:
            response = self._http.post(f"/v1/agents/{quote(agent, safe='')}/{route}", json=body)
        except httpx.TransportError as error:
            raise Refusal(
                f"no answer from habitd at {self._http.base_url}: {error}", None
            ) from error
        if response.is_success:
            return response.json()
        is_json = "json" in response.headers.get("content-type", "")
        raise Refusal(response.json()["error"] if is_json else response.text, response.status_code)
