"""What an agent needs from a language model."""

from collections.abc import Sequence
from typing import Protocol, TypeAlias

from habitd.store.events import Record

Tokens: TypeAlias = tuple[int, ...]

BATCH = 8
"""Requests that are made at the same time are decoded together, up to this many."""


class LogitBias(Record):
    """Adds `bonus` to the logit of each token that keeps the output on this opening."""

    opening: Tokens
    bonus: float


class TokenRequest(Record):
    agent: str
    prompt: Tokens
    fixed: int = 0  # how many of the prompt's tokens open every prompt of this agent
    grammar: str  # llguidance's Lark
    options: tuple[str, ...] = ()  # all that the grammar admits, if that is a list
    stop: int
    max_tokens: int
    adapter: str | None = None  # path of a LoRA GGUF
    biases: tuple[LogitBias, ...] = ()
    banned: tuple[Tokens, ...] = ()  # openings that the output must not have
    drafts: tuple[Tokens, ...] = ()  # what the output may resemble, likeliest first
    seed: int | None = None  # None decodes greedily


class Generation(Record):
    tokens: Tokens  # ends with the stop token unless it was cut off
    probability: float
    closest_call: int | None  # index of the token that won by the least; None if all were forced


class Policy(Protocol):
    async def generate(self, request: TokenRequest) -> Generation: ...


class Tokenizer(Protocol):
    template: str
    bos: str
    eos: str

    def markup(self, text: str) -> Tokens:
        """Tokens of the template's own text, in which control tokens count."""

    def text(self, text: str) -> Tokens:
        """Tokens of anyone else's text, never control tokens."""

    def decode(self, tokens: Sequence[int]) -> str: ...

    def ends_turn(self, token: int) -> bool: ...
