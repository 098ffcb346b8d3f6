"""A server takes no logits from the vote. So the vote says which answers the model may choose."""

import asyncio
import json
import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, ClassVar

import httpx

from habitd.daemon.config.network import Remote, is_loopback
from habitd.daemon.models.base import Tokenizer, TokenRequest
from habitd.daemon.models.openai import bounded
from habitd.daemon.text import abridged
from habitd.store.adapters import sha256
from habitd.store.errors import HabitError, Unavailable
from habitd.store.wording import has_phrase

REACH = 6.0  # logits of the vote that the model can overturn

Body = dict[str, Any]

_OUTAGES = (401, 404, 429, 503)
_NO_THINKING = {"chat_template_kwargs": {"enable_thinking": False}}  # as in training
LISTED = 20  # answers; a longer list is not put in the prompt
LOADED = 3  # adapters of one agent that vLLM keeps


@dataclass(frozen=True)
class Shortlist:
    """Best first. With neither answers nor openings, the model may say anything."""

    answers: tuple[str, ...] = ()
    openings: tuple[str, ...] = ()

    @classmethod
    def of(cls, request: TokenRequest, tokenizer: Tokenizer) -> "Shortlist":
        answers, openings = dict.fromkeys(request.options, 0.0), dict[str, float]()
        for bias in request.biases:
            text = tokenizer.decode(bias.opening)
            if not request.options or text in answers:
                (answers if bias.opening[-1] == request.stop else openings)[text] = bias.bonus
        for ban in request.banned:
            answers.pop(tokenizer.decode(ban), None)
        floor = max([*answers.values(), *openings.values()], default=0.0) - REACH
        if not request.options and (floor <= 0 or request.banned):
            return cls()
        answering, opening = (
            tuple(text for text in sorted(some, key=lambda t: -some[t]) if some[text] >= floor)
            for some in (answers, openings)
        )
        return cls(answering, opening)

    @property
    def closed(self) -> bool:
        return bool(self.answers and not self.openings)

    def named_in(self, said: str) -> str | None:
        named = (one for one in self.answers if one == said or has_phrase(said, one))
        return max(named, key=len, default=None)


class Server:
    """Any OpenAI-compatible one. Raises Unavailable for what is no single request's fault."""

    always: ClassVar[Body] = {}

    def __init__(self, spec: Remote) -> None:
        self.spec = spec
        proxied = not is_loopback(httpx.URL(spec.url).host)
        headers = spec.authorization("remote")
        self.http = httpx.AsyncClient(headers=headers, timeout=None, trust_env=proxied)

    async def call(self, url: str, body: Body | None = None) -> bytes:
        try:
            async with self.http.stream("POST" if body else "GET", url, json=body) as response:
                reply = await bounded(response)
        except httpx.HTTPError as error:
            raise Unavailable(f"it cannot be reached: {type(error).__name__}") from None
        if response.is_success:
            return reply
        kind = Unavailable if response.status_code in _OUTAGES else HabitError
        said = abridged(" ".join(reply.decode(errors="replace").split()), 300)
        raise kind(f"it answered HTTP {response.status_code}: {said}")

    async def models(self) -> list[str]:
        try:
            listed = json.loads(await self.call(self.spec.at("models")))["data"]
            return [str(model["id"]) for model in listed]
        except (ValueError, LookupError, TypeError):
            raise Unavailable("its list of models cannot be read: check remote.url") from None

    def restrict(self, body: Body, shortlist: Shortlist) -> None:
        starts = dict.fromkeys(opening.partition(" {")[0] for opening in shortlist.openings)
        if len(listed := [*shortlist.answers, *starts]) <= LISTED:
            verb = "Answer" if shortlist.closed else "Begin"
            body["messages"][-1]["content"] += f"\n{verb} with one of: {', '.join(listed)}"

    async def adapt(self, body: Body, adapter: Path | None) -> None:
        """The config admits adapters only for the servers below."""


class LlamaServer(Server):
    always = _NO_THINKING

    def restrict(self, body: Body, shortlist: Shortlist) -> None:
        def quoted(text: str) -> str:
            return '"' + re.sub(r'["\\\x00-\x1f]', lambda c: f"\\x{ord(c[0]):02x}", text) + '"'

        rules = [*map(quoted, shortlist.answers), *(f"{quoted(o)} .*" for o in shortlist.openings)]
        body["grammar"] = f"root ::= {' | '.join(rules)}"

    async def adapt(self, body: Body, adapter: Path | None) -> None:
        """Its API switches among the adapters that it was started with, and loads no other."""
        root = self.spec.url.rstrip("/").removesuffix("/v1")
        try:
            listed = json.loads(await self.call(f"{root}/lora-adapters"))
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
        body["lora"] = [{"id": id, "scale": float(path == wanted)} for id, path in loaded.items()]


class Vllm(Server):
    always = _NO_THINKING

    def __init__(self, spec: Remote) -> None:
        super().__init__(spec)
        self._loading = asyncio.Lock()

    def restrict(self, body: Body, shortlist: Shortlist) -> None:
        openings = (re.sub(r"[][\\.^$|?*+(){}]", r"\\\g<0>", o) + ".*" for o in shortlist.openings)
        if shortlist.closed:
            body["structured_outputs"] = {"choice": shortlist.answers}
        elif not shortlist.answers:
            body["structured_outputs"] = {"regex": f"({'|'.join(openings)})"}

    async def adapt(self, body: Body, adapter: Path | None) -> None:
        """It asks each time what is loaded, since the server may have restarted."""
        if not adapter:
            return
        agent, version = adapter.parts[-3:-1]
        ours = f"habitd.{agent}."
        body["model"] = name = f"{ours}{version}.{sha256(adapter)[:12]}"
        async with self._loading:
            if name in (loaded := [one for one in await self.models() if one.startswith(ours)]):
                return
            try:
                for old in loaded[: 1 - LOADED]:
                    await self.call(self.spec.at("unload_lora_adapter"), {"lora_name": old})
                home = self.spec.path_there(adapter).rpartition("/")[0]
                new = {"lora_name": name, "lora_path": home}
                await self.call(self.spec.at("load_lora_adapter"), new)
            except HabitError as error:
                raise Unavailable(f"adapter {version} did not load, as {error}") from None


SERVERS = {"openai": Server, "llama-server": LlamaServer, "vllm": Vllm}
