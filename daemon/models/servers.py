"""What each kind of remote server offers in place of logit biases, and how it takes an adapter."""

import asyncio
import json
import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import ClassVar

from habitd.daemon.config.network import Remote
from habitd.daemon.models.base import ChatMessage, ChatReply, Request, StopReason
from habitd.daemon.models.openai import OpenAIChat
from habitd.store.adapters import sha256
from habitd.store.errors import HabitError, Unavailable
from habitd.store.wording import has_phrase

REACH = 6.0  # logits of the vote that the model can overturn

Options = dict[str, object]
"""What each kind of remote server offers in place of logit biases, and how it takes an adapter."""

_NO_THINKING: Options = {"chat_template_kwargs": {"enable_thinking": False}}  # as in training
LISTED = 20  # answers; a longer list is not put in the prompt
LOADED = 3  # adapters of one agent that vLLM keeps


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

    def enforced(self, reply: ChatReply) -> ChatReply:
        """Reads a reply off a closed list as the answer that it names, or else as the best."""
        if not self.closed or reply.text in self.answers or reply.text.startswith("<think>"):
            return reply
        named = (one for one in self.answers if has_phrase(reply.text, one))
        whole = reply.text and reply.stop is StopReason.DONE
        meant = max(named, key=len, default=self.answers[0] if whole else None)
        return ChatReply(meant, StopReason.DONE, None) if meant else reply


class Server:
    """Any OpenAI-compatible one. Raises Unavailable for what is no single request's fault."""

    always: ClassVar[Options] = {}

    def __init__(self, spec: Remote, chat: OpenAIChat) -> None:
        self.spec, self.chat = spec, chat

    def restrict(self, messages: list[ChatMessage], options: Options, shortlist: Shortlist) -> None:
        starts = dict.fromkeys(opening.partition(" {")[0] for opening in shortlist.openings)
        if len(listed := [*shortlist.answers, *starts]) <= LISTED:
            verb = "Answer" if shortlist.closed else "Begin"
            messages[-1]["content"] += f"\n{verb} with one of: {', '.join(listed)}"

    async def adapt(self, adapter: Path | None) -> Options:
        """The options that select an adapter. The config admits those only for the subclasses."""
        return {}


class LlamaServer(Server):
    always = _NO_THINKING

    def restrict(self, messages: list[ChatMessage], options: Options, shortlist: Shortlist) -> None:
        def quoted(text: str) -> str:
            return '"' + re.sub(r'["\\\x00-\x1f]', lambda c: f"\\x{ord(c[0]):02x}", text) + '"'

        rules = [*map(quoted, shortlist.answers), *(f"{quoted(o)} .*" for o in shortlist.openings)]
        options["grammar"] = f"root ::= {' | '.join(rules)}"

    async def adapt(self, adapter: Path | None) -> Options:
        """Its API switches among the adapters that it was started with, and loads no other."""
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
        return {"lora": [{"id": id, "scale": float(path == wanted)} for id, path in loaded.items()]}


class Vllm(Server):
    always = _NO_THINKING

    def __init__(self, spec: Remote, chat: OpenAIChat) -> None:
        super().__init__(spec, chat)
        self._loading = defaultdict[str, asyncio.Lock](asyncio.Lock)  # by agent

    def restrict(self, messages: list[ChatMessage], options: Options, shortlist: Shortlist) -> None:
        openings = (re.sub(r"[][\\.^$|?*+(){}]", r"\\\g<0>", o) + ".*" for o in shortlist.openings)
        if shortlist.closed:
            options["structured_outputs"] = {"choice": shortlist.answers}
        elif not shortlist.answers:
            options["structured_outputs"] = {"regex": f"({'|'.join(openings)})"}

    async def adapt(self, adapter: Path | None) -> Options:
        """It asks each time what is loaded, since the server may have restarted."""
        if not adapter:
            return {}
        agent, version = adapter.parts[-3:-1]
        ours = f"habitd.{agent}."
        name = f"{ours}{version}.{sha256(adapter)[:12]}"
        async with self._loading[agent]:
            if name in (loaded := [one for one in await self._models() if one.startswith(ours)]):
                return {"model": name}
            try:
                for old in loaded[: 1 - LOADED]:
                    await self.chat.call(self.spec.at("unload_lora_adapter"), {"lora_name": old})
                home = self.spec.path_there(adapter).rpartition("/")[0]
                new = {"lora_name": name, "lora_path": home}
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
