"""The policy on a remote chat model, and what each kind of server offers it.

A server takes no Lark grammar and no logit biases. So the vote becomes a shortlist of answers, and
the output format checks each answer afterwards. Tools and schemas go in the server's own fields.
"""

import asyncio
import json
import re
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import ClassVar

from habitd.daemon.config.network import Remote
from habitd.daemon.models import forms
from habitd.daemon.models.base import (
    BATCH,
    ChatReply,
    Completion,
    Delta,
    Prompt,
    Request,
    StopReason,
    Turn,
    Usage,
    final,
)
from habitd.daemon.models.forms import Form, Options
from habitd.daemon.models.openai import HttpError, OpenAIChat
from habitd.store.adapters import sha256
from habitd.store.errors import HabitError, Unavailable
from habitd.store.records import ToolSpec
from habitd.store.wording import has_phrase

UNKNOWN = 0.5  # the probability of an answer, if the server does not say
PREPARE_SECONDS = 10
SPARE_TOKENS = 16  # the server's tokens are not the estimated ones
CALL_TOKENS = 32  # of the markup around a call, in a server's own syntax
MOST_TOOLS = 128  # that OpenAI takes
REACH = 6.0  # logits of the vote that the model can overturn
MOST_LISTED = 20  # answers; a longer list is not put in the prompt
MOST_LOADED = 3  # adapters of one agent that vLLM keeps
_GREEDY: Options = {"temperature": 0, "logprobs": True, "top_logprobs": 1}
_NO_THINKING: Options = {"chat_template_kwargs": {"enable_thinking": False}}  # as in training
_TOKEN = re.compile(r" ?[A-Za-z]{1,6}| ?[0-9]{1,2}|\s{1,8}|.", re.DOTALL)


@dataclass
class TokenEstimator:
    """Counts tokens for a model whose tokenizer is out of reach. A message's markup takes two."""

    long_menus: bool = False

    def count(self, text: str) -> int:
        return len(_TOKEN.findall(text))

    def count_turn(self, turn: Turn) -> int:
        return sum(self.count(text) + 2 for text in turn)

    def count_prompt(self, prompt: Prompt) -> int:
        return sum(map(self.count_turn, (*prompt.turns, (prompt.system, prompt.question)))) + 1


@dataclass(frozen=True)
class Shortlist:
    """The answers that the vote leaves the model, best first. If it is empty, all are allowed."""

    answers: tuple[str, ...] = ()
    openings: tuple[str, ...] = ()

    @classmethod
    def of(cls, request: Request) -> "Shortlist":
        answers, openings = dict.fromkeys(request.options, 0.0), dict[str, float]()
        for bias in request.biases:
            if not request.options or bias.text in answers:
                (answers if bias.whole else openings)[bias.text] = bias.bonus
        for completion in request.failed:
            answers.pop(completion.text, None)
        floor = max([*answers.values(), *openings.values()], default=0.0) - REACH
        if not request.options and (floor <= 0 or request.failed):
            return cls()
        answering, opening = (
            tuple(text for text in sorted(some, key=lambda t: -some[t]) if some[text] >= floor)
            for some in (answers, openings)
        )
        return cls(answering, opening)

    @property
    def closed(self) -> bool:
        return bool(self.answers and not self.openings)

    def tools(self, request: Request) -> list[ToolSpec]:
        """Those that the vote leaves, in the request's order; of too many, the likeliest."""
        shape, bonus = request.shape, {_to_arguments(b.text): b.bonus for b in request.biases}
        left = set(map(_to_arguments, self.openings))
        tools = [t for t in shape.tools if shape.opening(t.name) in left] or list(shape.tools)
        if shape.several and any(forms.read_calls(a, shape)[1:] for _, a in request.prompt.turns):
            tools = list(shape.tools)  # the vote is on the first call alone
        if len(tools) > MOST_TOOLS:
            tools.sort(key=lambda tool: -bonus.get(shape.opening(tool.name), 0))
        return [] if self.closed else tools[:MOST_TOOLS]

    def enforced(self, reply: ChatReply) -> ChatReply:
        """Reads a reply off a closed list as the answer that it names, or else as the best."""
        if not self.closed or reply.text in self.answers or reply.text.startswith("<think>"):
            return reply
        named = (one for one in self.answers if has_phrase(reply.text, one))
        whole = reply.text and reply.stop is StopReason.DONE
        meant = max(named, key=len, default=self.answers[0] if whole else None)
        return ChatReply(meant, StopReason.DONE, None) if meant else reply


class Server:
    """Any OpenAI-compatible server. Raises Unavailable for what is no single request's fault."""

    always: ClassVar[Options] = {}  # sent with every request

    def __init__(self, spec: Remote, chat: OpenAIChat) -> None:
        self.spec, self.chat = spec, chat

    def restrict(self, form: Form, shortlist: Shortlist) -> None:
        starts = dict.fromkeys(opening.partition(" {")[0] for opening in shortlist.openings)
        if len(listed := [*shortlist.answers, *starts]) <= MOST_LISTED:
            verb = "Answer" if shortlist.closed else "Begin"
            form.messages[-1]["content"] += f"\n{verb} with one of: {', '.join(listed)}"

    async def adapt(self, adapter: Path | None) -> Options:
        """The options that select an adapter. The config admits those only for the subclasses."""
        return {}


class LlamaServer(Server):
    always = _NO_THINKING

    def restrict(self, form: Form, shortlist: Shortlist) -> None:
        def quoted(text: str) -> str:
            return '"' + re.sub(r'["\\\x00-\x1f]', lambda c: f"\\x{ord(c[0]):02x}", text) + '"'

        rules = [*map(quoted, shortlist.answers), *(f"{quoted(o)} .*" for o in shortlist.openings)]
        form.options["grammar"] = f"root ::= {' | '.join(rules)}"

    async def adapt(self, adapter: Path | None) -> Options:
        """llama-server switches among the adapters that it was started with, and loads no other."""
        root = self.spec.url.rstrip("/").removesuffix("/v1")
        try:
            listed = json.loads(await self.chat.call(f"{root}/lora-adapters"))
            loaded = {one["id"]: PurePosixPath(one["path"]).parts[-3:] for one in listed}
        except (ValueError, LookupError, TypeError):
            raise Unavailable("its list of adapters cannot be read: check remote.server") from None
        wanted = adapter and adapter.parts[-3:]
        if adapter and wanted not in loaded.values():
            path = self.spec.path_there(adapter)
            raise Unavailable(
                f"it loads adapters only at its start: restart it with `--lora {path}` too. "
                f"For a new adapter, then run `habitd adapter gate {adapter.parts[-3]}`"
            )
        scales = [{"id": id, "scale": float(path == wanted)} for id, path in loaded.items()]
        # Its prompt cache ignores the adapter, and would carry one's effect into another's answer.
        return {"lora": scales, "cache_prompt": not loaded}


class Vllm(Server):
    always = _NO_THINKING

    def __init__(self, spec: Remote, chat: OpenAIChat) -> None:
        super().__init__(spec, chat)
        self._loading = defaultdict[str, asyncio.Lock](asyncio.Lock)  # by agent

    def restrict(self, form: Form, shortlist: Shortlist) -> None:
        openings = (re.sub(r"[][\\.^$|?*+(){}]", r"\\\g<0>", o) + ".*" for o in shortlist.openings)
        if shortlist.closed:
            form.options["structured_outputs"] = {"choice": shortlist.answers}
        elif not shortlist.answers:
            form.options["structured_outputs"] = {"regex": f"({'|'.join(openings)})"}

    async def adapt(self, adapter: Path | None) -> Options:
        """Asks each time what is loaded, since the server may have restarted."""
        if not adapter:
            return {}
        agent, version = adapter.parts[-3:-1]
        prefix = f"habitd.{agent}."
        name = f"{prefix}{version}.{sha256(adapter)[:12]}"
        async with self._loading[agent]:
            loaded = [one for one in await self._models() if one.startswith(prefix)]
            if name in loaded:
                return {"model": name}
            try:
                for old in loaded[: 1 - MOST_LOADED]:
                    await self.chat.call(self.spec.at("unload_lora_adapter"), {"lora_name": old})
                folder = self.spec.path_there(adapter).rpartition("/")[0]
                new = {"lora_name": name, "lora_path": folder}
                await self.chat.call(self.spec.at("load_lora_adapter"), new)
            except HabitError as error:
                raise Unavailable(f"adapter {version} did not load, as {error}") from None
        return {"model": name}

    async def _models(self) -> list[str]:
        try:
            listed = json.loads(await self.chat.call(self.spec.at("models")))["data"]
            return [str(model["id"]) for model in listed]
        except (ValueError, LookupError, TypeError):
            raise Unavailable("its list of models cannot be read: check remote.url") from None


SERVERS = {"openai": Server, "llama-server": LlamaServer, "vllm": Vllm}


class RemotePolicy:
    def __init__(self, spec: Remote, chat: OpenAIChat) -> None:
        self.problem: str | None = None
        self._spec, self._chat, self._server = spec, chat, SERVERS[spec.server](spec, chat)
        # By agent, so that one whose requests hang takes no slot from another.
        self._slots = defaultdict[str, asyncio.Semaphore](lambda: asyncio.Semaphore(BATCH))
        self._retrying = defaultdict[str, asyncio.Lock](asyncio.Lock)

    async def generate(self, request: Request) -> AsyncIterator[Delta | Completion]:
        shortlist = Shortlist.of(request)
        if shortlist.closed and not shortlist.answers[1:]:
            yield _completion(request, ChatReply(shortlist.answers[0], StopReason.DONE, 1))
            return
        async with self._slots[request.agent]:
            with self._tracking_health():
                async for piece in self._ask_twice(request, shortlist):
                    if isinstance(piece, ChatReply):
                        yield _completion(request, shortlist.enforced(piece))
                    else:
                        yield piece

    async def prepare(self, request: Request) -> None:
        """Probes the server. If it is down, that is a `problem` and no error: tasks wait for it."""
        with suppress(Unavailable), self._tracking_health():
            try:
                await asyncio.wait_for(self._probe(None), PREPARE_SECONDS)
            except TimeoutError:
                raise Unavailable("it is slow to answer") from None

    async def _ask_twice(
        self, request: Request, shortlist: Shortlist
    ) -> AsyncIterator[Delta | ChatReply]:
        """A request is to blame only if it fails twice, and a trivial one passes between."""
        try:
            async for piece in self._ask(request, shortlist):
                yield piece
        except Unavailable:
            raise
        except HabitError:
            async with self._retrying[request.agent]:  # it may have timed out in the server's queue
                await self._probe(request.adapter)
                reply: ChatReply = await final(self._ask(replace(request, stream=False), shortlist))
            yield reply

    async def _ask(
        self, request: Request, shortlist: Shortlist
    ) -> AsyncIterator[Delta | ChatReply]:
        """Takes the first form that the server accepts, and forces a call that is due."""
        shape, tools = request.shape, shortlist.tools(request)
        voted = bool(shortlist.openings and not shortlist.answers)
        must = bool(tools) and (shape.must_call or voted)
        forced = self._forcing_a_call(request, tools)
        *richer, plain = self._forms(request, shortlist, forced if must else None)
        streams = request.stream and not (tools or shortlist.closed)
        for form in (*richer, plain):
            try:
                async for piece in self._send(request, form, streams=streams):
                    if isinstance(piece, Delta):
                        yield piece
                    else:
                        reply = piece
                break
            except HttpError as error:
                if isinstance(error, Unavailable) or form is plain:
                    raise
        if tools:
            due = must or forms.attempts_call(reply, shape)
            if due and form is not forced and not forms.calls_in(reply, shape):
                reply = await final(self._send(request, forced, streams=False))
            if calls := forms.calls_in(reply, shape):
                reply = replace(reply, text="\n".join(call.written(shape) for call in calls))
        yield reply

    def _forms(self, request: Request, shortlist: Shortlist, forced: Form | None) -> Iterator[Form]:
        """The best first. An adapter was trained on the text, so it gets only constraints added."""
        prompt, shape, tools = request.prompt, request.shape, shortlist.tools(request)
        free = shortlist == Shortlist()
        text = forms.as_text(prompt, shape, explained=not request.adapter)
        schema = shape.json_schema if free and not tools else None
        fields = forms.response_format(schema) if schema else {}
        if not request.adapter and "tools" not in self._spec.removed:
            native = forms.as_native(prompt, shape, tools, must=bool(forced))
            if tools or (free and any(one["role"] == "tool" for one in native.messages)):
                yield Form(native.messages, native.options | fields)
        if fields:
            yield Form(text.messages, fields)
        if forced:
            yield forced
        if not free:
            self._server.restrict(text, shortlist)
        yield text

    def _forcing_a_call(self, request: Request, tools: Sequence[ToolSpec]) -> Form:
        if not request.adapter:
            return forms.as_json(request.prompt, request.shape, tools)
        text = forms.as_text(request.prompt, request.shape, explained=False)
        openings = tuple(f"{request.shape.opening(tool.name)}{{" for tool in tools)
        self._server.restrict(text, Shortlist(openings=openings))
        return text

    async def _send(
        self, request: Request, form: Form, *, streams: bool
    ) -> AsyncIterator[Delta | ChatReply]:
        spare = SPARE_TOKENS + CALL_TOKENS * bool(request.shape.tools)
        options = await self._options(request.max_tokens + spare, request.adapter) | form.options
        if request.failed:
            options |= {"temperature": 1, "seed": len(request.failed)}
        if streams:
            options["stream"] = True
        async for piece in self._chat.stream(form.messages, options):
            yield piece

    async def _options(self, max_tokens: int, adapter: str | None) -> Options:
        options = self._server.always | {"max_tokens": max_tokens} | _GREEDY
        if self._spec.adapters:
            options |= await self._server.adapt(Path(adapter) if adapter else None)
        return options

    async def _probe(self, adapter: str | None) -> None:
        try:
            await self._chat.probe(await self._options(1, adapter))
        except HabitError as error:
            raise Unavailable(str(error)) from None

    @contextmanager
    def _tracking_health(self) -> Iterator[None]:
        try:
            yield
        except HabitError as error:
            message, outage = f"the remote model failed: {error}", isinstance(error, Unavailable)
            self.problem = message if outage else None
            raise (Unavailable if outage else HabitError)(message) from None
        self.problem = None


def _to_arguments(opening: str) -> str:
    """A call's opening, up to where its arguments start."""
    return opening.rpartition("{")[0]


def _completion(request: Request, reply: ChatReply) -> Completion:
    tokens, done = _TOKEN.findall(reply.text), reply.stop is StopReason.DONE
    return Completion(
        text=reply.text if done else "".join(tokens[: request.max_tokens]),
        stop=reply.stop,
        probability=UNKNOWN if reply.probability is None else reply.probability,
        usage=reply.usage
        or Usage(TokenEstimator().count_prompt(request.prompt), len(tokens) + done),
    )
