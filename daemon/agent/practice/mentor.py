"""A larger model behind an OpenAI-compatible endpoint. When it fails, that round has no advice."""

import asyncio
import re
import time
from collections.abc import Sequence

import httpx
from pydantic import Field, JsonValue

from habitd.daemon.agent.endpoint import Completion, Endpoint, bounded
from habitd.store.errors import HabitError

LONGEST_PAUSE = 600  # seconds that a rate limit may ask for
AT_ONCE = 4
HANGS = 3  # time-outs in a row, after which it is left alone for as long again


class MentorSpec(Endpoint):
    timeout: float = Field(60, gt=0)


class Mentor:
    def __init__(self, spec: MentorSpec) -> None:
        self._spec, self._headers = spec, spec.authorization("mentor")
        self._asked = self._failed = self._hung = 0
        self._problem: str | None = None
        self._not_before, self._turns = 0.0, asyncio.Semaphore(AT_ONCE)

    def describe(self) -> dict[str, JsonValue]:
        return {"asked": self._asked, "failed": self._failed, "problem": self._problem}

    async def ask(self, brief: str, question: str, options: Sequence[str] = ()) -> str | None:
        self._asked += 1
        brief += f" Answer with just one of: {', '.join(options)}." if options else ""
        try:
            async with self._turns, asyncio.timeout(self._spec.timeout):
                body = await self._post(brief, question)
            self._hung = 0
            return _read(body, options)
        except TimeoutError:
            self._hung += 1
            if self._hung >= HANGS:  # or it would use up the whole budget
                self._not_before = time.monotonic() + HANGS * self._spec.timeout
            self._problem = f"it gave no answer within mentor.timeout ({self._spec.timeout:g} s)"
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            self._problem = f"it cannot be reached: {type(error).__name__}"
        except HabitError as error:
            self._problem = str(error)
        self._failed += 1
        return None

    async def _post(self, brief: str, question: str) -> bytes:
        if time.monotonic() < self._not_before:
            raise HabitError(self._problem)
        messages = [{"role": "system", "content": brief}, {"role": "user", "content": question}]
        asked = {"model": self._spec.model, "messages": messages}
        async with (
            httpx.AsyncClient(headers=self._headers, timeout=None) as http,
            http.stream("POST", self._spec.at("chat/completions"), json=asked) as response,
        ):
            if response.status_code == 429:
                pause = re.fullmatch(r"\d{1,9}", response.headers.get("retry-after", ""))
                self._not_before = time.monotonic() + min(
                    int(pause[0] if pause else 0), LONGEST_PAUSE
                )
            if not response.is_success:
                raise HabitError(f"it answered HTTP {response.status_code}")
            return await bounded(response)


def _read(body: bytes, options: Sequence[str]) -> str:
    if (said := Completion.read(body)).cut_off:
        raise HabitError("its reply was cut off")
    if not (text := said.text):
        raise HabitError("its reply was empty")
    if options and (text := text.strip("*\"'`. ").casefold()) not in options:
        raise HabitError(f"its reply was none of: {', '.join(options)}")
    return text
