"""What the mentor and a remote policy share: an OpenAI-compatible server, and its replies."""

import json
import math
import re
from dataclasses import dataclass

import httpx

from habitd.store.errors import HabitError

MOST_BYTES = 1_000_000  # of a reply


@dataclass(frozen=True)
class Completion:
    text: str  # without its reasoning, or a fence around it
    cut_off: bool
    probability: float | None

    @classmethod
    def read(cls, body: bytes) -> "Completion":
        try:
            choice = json.loads(body)["choices"][0]
            text = (choice["message"]["content"] or "").encode().decode()
            tokens = (choice.get("logprobs") or {}).get("content")
            total = sum(float(token["logprob"]) for token in tokens) if tokens else math.nan
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise HabitError("its reply is no chat completion") from None
        text = text.rpartition("</think>")[2].strip()
        cut_off = choice.get("finish_reason") == "length" or text.startswith("<think>")
        if text.startswith("```") and text.endswith("```") and text.count("```") == 2:
            text = re.sub(r"^\w*\n", "", text[3:-3]).strip()
        return cls(text, cut_off, None if math.isnan(total) else math.exp(min(total, 0)))


async def bounded(response: httpx.Response) -> bytes:
    body = bytearray()
    async for chunk in response.aiter_bytes():
        body += chunk
        if len(body) > MOST_BYTES:
            raise HabitError(f"its reply is past the limit of {MOST_BYTES} bytes")
    return bytes(body)
