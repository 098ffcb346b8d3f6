"""The models that a core runs on."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, closing
from dataclasses import dataclass
from pathlib import Path

from habitd.daemon.background import BackgroundPauser
from habitd.daemon.config.network import Remote
from habitd.daemon.config.schema import Config, Model
from habitd.daemon.models import download
from habitd.daemon.models.base import Policy
from habitd.daemon.models.embedder import Embedder, OnnxEmbedder
from habitd.daemon.models.llama.supervisor import Supervised, Supervisor
from habitd.daemon.models.llama.vocabulary import Vocabulary
from habitd.daemon.models.llama.worker import WorkerSettings
from habitd.daemon.models.remote import RemotePolicy, Yielding
from habitd.daemon.models.template import ChatTemplate
from habitd.store.adapters import sha256
from habitd.store.errors import HabitError


@dataclass(frozen=True)
class Runtime:
    gguf: Path | None  # None if the policy is remote, and takes no adapters
    base: str  # the GGUF's SHA-256, which ties adapters to it
    chat: ChatTemplate
    embedder: Embedder
    policy: Supervised  # for live tasks
    background: Policy  # in a process of its own, which the brake can freeze at any moment
    pauser: BackgroundPauser
    beside_trainer: Policy  # like the background's, on the cores that a trainer leaves


def load(config: Config) -> AbstractAsyncContextManager[Runtime]:
    """Downloads and converts what is missing. The weights load at the policy's first request."""
    return _remote(config, config.remote) if config.remote else _local(config)


@asynccontextmanager
async def _local(config: Config) -> AsyncIterator[Runtime]:
    model = config.model
    gguf = await _gguf(model)
    base, embedder, vocabulary = await asyncio.gather(
        asyncio.to_thread(sha256, gguf),
        asyncio.to_thread(OnnxEmbedder, model.embedder),
        asyncio.to_thread(Vocabulary, gguf),
    )
    needs = (spec.max_prompt_tokens + spec.max_output_tokens for spec in config.agents.values())
    settings = WorkerSettings(
        gguf=gguf,
        context=max(needs, default=256),
        threads=model.cores,
        gpu_layers=None if model.gpu_layers == "auto" else model.gpu_layers,
    )
    room = {"beside_trainer": config.train.device != "cpu", "qlora": config.train.qlora}
    live, pauser = Supervisor(settings.model_copy(update=room), model.timeout), BackgroundPauser()
    background = Supervisor(settings, model.timeout, pauser)
    spare = {"threads": max(model.cores // 2, 1)} | room
    beside = Supervisor(settings.model_copy(update=spare), model.timeout, pauser)
    with closing(vocabulary):
        try:
            yield Runtime(
                gguf, base, ChatTemplate(vocabulary), embedder, live, background, pauser, beside
            )
        finally:
            await asyncio.gather(live.close(), background.close(), beside.close())


@asynccontextmanager
async def _remote(config: Config, remote: Remote) -> AsyncIterator[Runtime]:
    """With adapters, the server must serve the very model that they are trained on here."""
    gguf = await _gguf(config.model) if remote.adapters else None
    base = await asyncio.to_thread(sha256, gguf) if gguf else f"remote {remote.model}"
    embedder = await asyncio.to_thread(OnnxEmbedder, config.model.embedder)
    live, pauser = RemotePolicy(remote, config.model.timeout), BackgroundPauser()
    background, chat = Yielding(live, pauser), ChatTemplate(live.tokenizer, long_menus=not gguf)
    try:
        yield Runtime(gguf, base, chat, embedder, live, background, pauser, background)
    finally:
        await live.close()


async def _gguf(model: Model) -> Path:
    gguf = model.gguf or await asyncio.to_thread(download.quantized, model.base)
    if not gguf.is_file():
        raise HabitError(f"model.gguf: {gguf} is not a file")
    return gguf
