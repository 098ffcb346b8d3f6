"""The protocols of inference.

An agent asks a `Policy`, in text. `LocalPolicy` implements that on a `TokenModel`, which takes
token ids, a grammar and logit biases. `RemotePolicy` implements it on a `ChatModel`, which takes
only messages. All three yield pieces of the answer if asked to, and always end with the whole.
A reader that stops early must close or drop the iterator, which holds a pause or a connection.
"""

from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NotRequired, Protocol, TypeAlias, TypedDict, TypeVar

from habitd.store.records import Record, ToolSpec

Tokens: TypeAlias = tuple[int, ...]
Turn: TypeAlias = tuple[str, str]
"""What the user said, and what the assistant answered."""

BATCH = 8
"""Requests that are made at the same time are decoded together, up to this many."""

T = TypeVar("T")


class StopReason(Enum):
    DONE = auto()
    TOOL_CALL = auto()  # the model wants a tool's result before it answers
    LENGTH = auto()  # cut off at the token limit
    INVALID = auto()  # the text is no valid answer, or one that feedback has rejected
    UNKNOWN_EFFECT = auto()  # a call with side effects gave no result
    FAILED = auto()


@dataclass(frozen=True)
class Usage:
    prompt_tokens: int = 0
    output_tokens: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.prompt_tokens + other.prompt_tokens, self.output_tokens + other.output_tokens
        )

    @property
    def total(self) -> int:
        return self.prompt_tokens + self.output_tokens

    def cost(self, input_price: float, output_price: float) -> float:
        """The prices are of a million tokens."""
        return (self.prompt_tokens * input_price + self.output_tokens * output_price) / 1e6


@dataclass(frozen=True)
class Prompt:
    system: str
    turns: tuple[Turn, ...]
    question: str


@dataclass(frozen=True)
class Bias:
    """Promotes outputs that open with `text`, by `bonus` logits."""

    text: str
    bonus: float
    whole: bool = False  # the output must also end there


@dataclass(frozen=True)
class Delta:
    """The next piece of an answer that is still being written.

    Only the whole answer is final: a remote model's pieces include its reasoning and code fences,
    and a retry may end differently.
    """

    text: str


@dataclass(frozen=True, kw_only=True)
class Completion:
    text: str
    stop: StopReason  # DONE or LENGTH
    probability: float
    usage: Usage
    forced: bool = False  # the grammar left no choice, so a retry would give the same
    branch: Tokens = ()  # up to the token that won by the least, where a local retry differs
    log_likelihood: float | None = None  # of the request's reference, if the model can tell


@dataclass(frozen=True, kw_only=True)
class Shape:
    """What a request's grammar admits, in the terms of a chat API."""

    tools: Sequence[ToolSpec] = ()
    must_call: bool = False
    several: bool = False  # calls in one output, each on a line
    call_prefix: str = ""  # a call is written as this, the tool's name, a space and its arguments
    unprefixed: Collection[str] = ()  # the tools whose calls are written without `call_prefix`
    json_schema: Mapping[str, object] | None = None
    manual: Sequence[str] = ()  # the parts of the system message that list tools or their syntax

    def opening(self, tool: str) -> str:
        """What a written call to this tool has before its arguments."""
        return f"{'' if tool in self.unprefixed else self.call_prefix}{tool} "


@dataclass(frozen=True, kw_only=True)
class Request:
    agent: str
    prompt: Prompt
    start: str  # a Lark expression for the whole output
    rules: str  # the Lark rules that it names
    max_tokens: int
    options: tuple[str, ...] = ()  # all that the grammar admits, if that is a list
    shape: Shape = field(default_factory=Shape, compare=False)
    adapter: str | None = None  # path of a LoRA GGUF
    biases: tuple[Bias, ...] = ()
    drafts: tuple[str, ...] = ()  # what the output may resemble, likeliest first
    failed: tuple[Completion, ...] = ()  # earlier tries, which must not be repeated
    reference: str | None = None  # an output whose likelihood is wanted too
    stream: bool = False  # off unless someone reads the pieces: each one wakes the daemon


class Policy(Protocol):
    def generate(self, request: Request) -> AsyncIterator[Delta | Completion]: ...


class LivePolicy(Policy, Protocol):
    """The policy of live tasks."""

    @property
    def problem(self) -> str | None: ...

    async def prepare(self, request: Request) -> None:
        """Loads what such requests need, and checks that they can be served."""


class TokenCounter(Protocol):
    """Sizes in tokens, for fitting a prompt to its budget."""

    long_menus: bool  # the model has no grammar or adapter to tell it the choices

    def count(self, text: str) -> int: ...

    def count_turn(self, turn: Turn) -> int: ...

    def count_prompt(self, prompt: Prompt) -> int: ...


class LogitBias(Record):
    """Adds `bonus` to the logit of each token that keeps the output on this opening."""

    opening: Tokens
    bonus: float


class TokenRequest(Record):
    agent: str
    prompt: Tokens
    fixed: int = 0  # how many of the prompt's tokens open every prompt of this agent
    grammar: str  # llguidance's Lark
    stop: int
    max_tokens: int
    adapter: str | None = None
    biases: tuple[LogitBias, ...] = ()
    banned: tuple[Tokens, ...] = ()  # openings that the output must not have
    drafts: tuple[Tokens, ...] = ()
    reference: Tokens = ()  # ends with the stop token
    seed: int | None = None  # None decodes greedily
    stream: bool = False


class Generation(Record):
    tokens: Tokens  # ends with the stop token unless it was cut off
    probability: float
    closest_call: int | None  # index of the token that won by the least; None if all were forced
    log_likelihood: float | None = None  # of the reference; None if the grammar excludes it


class TokenModel(Protocol):
    @property
    def problem(self) -> str | None: ...

    def generate(self, request: TokenRequest) -> AsyncIterator[Tokens | Generation]: ...

    async def prepare(self, request: TokenRequest) -> None:
        """Loads the adapter, grammar and prefix, in steps short enough to go between tasks."""


class ChatMessage(TypedDict):
    role: str
    content: str
    tool_calls: NotRequired[list[dict[str, object]]]
    tool_call_id: NotRequired[str]


@dataclass(frozen=True)
class ChatReply:
    text: str  # without its reasoning, or a code fence around it
    stop: StopReason  # DONE or LENGTH
    probability: float | None  # None if the server does not say
    calls: tuple[tuple[str, str], ...] = ()  # each tool's name, and its arguments as JSON
    usage: Usage | None = None  # if the server says


class ChatModel(Protocol):
    def stream(
        self, messages: Sequence[ChatMessage], options: Mapping[str, object]
    ) -> AsyncIterator[Delta | ChatReply]:
        """`options` are further fields of OpenAI's request, such as `max_tokens` or `stream`."""


async def final(pieces: AsyncIterator[Delta | T]) -> T:
    """Waits for the whole answer, and drops the pieces before it."""
    [whole] = [piece async for piece in pieces if not isinstance(piece, Delta)]
    return whole
