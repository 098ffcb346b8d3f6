"""A tokenizer for a model whose own is out of reach. Its prompts can be read back as messages."""

import asyncio
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from habitd.daemon.background import BackgroundPauser
from habitd.daemon.config.network import Remote
from habitd.daemon.models.base import BATCH, Generation, Policy, TokenRequest, Tokens
from habitd.daemon.models.openai import Completion
from habitd.daemon.models.servers import SERVERS, Body, Shortlist
from habitd.store.errors import HabitError, Unavailable

_MARKERS = ("</>", "<system>", "<user>", "<assistant>")  # their places are their tokens
_PIECE = re.compile(r" ?[A-Za-z]{1,6}| ?[0-9]{1,2}|\s{1,8}|.", re.DOTALL)
# The server would take these for control tokens, even inside a message.
_CONTROL = re.compile(
    r"<(?=[|\uff5c]|/?s>|(start|end)_of_turn>|(bos|eos)>)|\[(?=/?(INST|SYSTEM_PROMPT)\])"
)

UNKNOWN = 0.5  # the probability of an answer, if the server does not say
PREPARE_SECONDS = 10
SPARE_TOKENS = 16  # its tokens are not ours


class Pieces:
    """A token is a short piece of text, spelt as a number. There are about as many as real ones."""

    template = "{% for m in messages %}<{{ m.role }}>{{ m.content }}</>{% endfor %}<assistant>"
    bos, eos = "", _MARKERS[0]

    def markup(self, text: str) -> Tokens:
        return tuple(map(_MARKERS.index, re.findall("<.*?>", text)))

    def text(self, text: str) -> Tokens:
        return tuple(int.from_bytes(b"\1" + piece.encode()) for piece in _PIECE.findall(text))

    def decode(self, tokens: Sequence[int]) -> str:
        spelt = (token.to_bytes(token.bit_length() // 8 + 1)[1:] for token in tokens)
        return b"".join(spelt).decode()

    def ends_turn(self, token: int) -> bool:
        return token == 0

    def messages(self, prompt: Tokens) -> list[dict[str, str]]:
        marks = [place for place, token in enumerate(prompt) if token < len(_MARKERS)]
        return [
            {
                "role": _MARKERS[prompt[start]].strip("<>"),
                "content": _CONTROL.sub("\\g<0>\u200b", self.decode(prompt[start:end])),
            }
            for start, end in zip(marks[::2], marks[1::2], strict=False)
        ]


class RemotePolicy:
    def __init__(self, spec: Remote, timeout: float) -> None:
        self.tokenizer = Pieces()
        self.problem: str | None = None
        self._server, self._timeout = SERVERS[spec.server](spec), timeout
        self._turns, self._alone = asyncio.Semaphore(BATCH), asyncio.Lock()

    async def generate(self, request: TokenRequest) -> Generation:
        shortlist = Shortlist.of(request, self.tokenizer)
        if shortlist.closed and not shortlist.answers[1:]:
            said = Completion(shortlist.answers[0], cut_off=False, probability=1)
        else:
            said = await self._complete(request, shortlist)
        thinking = said.text.startswith("<think>")
        if shortlist.closed and said.text not in shortlist.answers and not thinking:
            whole = bool(said.text) and not said.cut_off
            if meant := shortlist.named_in(said.text) or (whole and shortlist.answers[0]):
                said = Completion(meant, cut_off=False, probability=None)
        tokens = self.tokenizer.text(said.text) + (() if said.cut_off else (request.stop,))
        probability = UNKNOWN if said.probability is None else said.probability
        return Generation(tokens=tokens, probability=probability, closest_call=len(tokens) - 1)

    async def prepare(self, request: TokenRequest) -> None:
        """A server that is down does not stop the daemon: tasks wait for it."""
        with suppress(Unavailable), self._watched():
            try:
                await asyncio.wait_for(self._probe(None), PREPARE_SECONDS)
            except TimeoutError:
                raise Unavailable("it is slow to answer") from None

    async def close(self) -> None:
        await self._server.http.aclose()

    async def _complete(self, request: TokenRequest, shortlist: Shortlist) -> Completion:
        """A request is to blame only if it fails twice, and a trivial one passes between."""
        body = self._body(
            self.tokenizer.messages(request.prompt), request.max_tokens + SPARE_TOKENS
        )
        if request.seed is not None or request.banned:
            body |= {"temperature": 1, "seed": request.seed or len(request.banned)}
        if shortlist != Shortlist():
            self._server.restrict(body, shortlist)
        async with self._turns:
            with self._watched():
                try:
                    return await self._ask(body, request.adapter)
                except Unavailable:
                    raise
                except HabitError:
                    async with self._alone:  # it may have timed out in the server's queue
                        await self._probe(request.adapter)
                        return await self._ask(body, request.adapter)

    def _body(self, messages: list[dict[str, str]], most: int) -> Body:
        asked = {"model": self._server.spec.model, "messages": messages, "max_tokens": most}
        return asked | {"temperature": 0, "logprobs": True, "top_logprobs": 1}

    async def _ask(self, body: Body, adapter: str | None) -> Completion:
        server = self._server
        try:
            async with asyncio.timeout(self._timeout):
                if server.spec.adapters:
                    await server.adapt(body, Path(adapter) if adapter else None)
                whole = server.always | body | server.spec.extra
                return Completion.read(await server.call(server.spec.at("chat/completions"), whole))
        except TimeoutError:
            raise HabitError(
                f"it gave no answer within model.timeout ({self._timeout:g} s)"
            ) from None

    async def _probe(self, adapter: str | None) -> None:
        try:
            await self._ask(self._body([{"role": "user", "content": "Hello"}], 1), adapter)
        except HabitError as error:
            raise Unavailable(str(error)) from None

    @contextmanager
    def _watched(self) -> Iterator[None]:
        try:
            yield
        except HabitError as error:
            told = f"the remote model failed: {error}"
            self.problem = told if isinstance(error, Unavailable) else None
            raise type(error)(told) from None
        self.problem = None


@dataclass(frozen=True)
class Yielding:
    """For the background: it asks nothing while a task is live."""

    policy: Policy
    pauser: BackgroundPauser

    async def generate(self, request: TokenRequest) -> Generation:
        await self.pauser.released()
        return await self.policy.generate(request)
