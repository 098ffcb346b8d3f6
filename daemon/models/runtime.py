"""Loads the models that the config names, and gives live requests priority over the others."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import (
    AbstractAsyncContextManager,
    AsyncExitStack,
    aclosing,
    asynccontextmanager,
    closing,
    nullcontext,
)
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from habitd.daemon.background import BackgroundPauser
from habitd.daemon.config.network import Remote, is_loopback
from habitd.daemon.config.schema import Config, Model
from habitd.daemon.models import card, download
from habitd.daemon.models.base import Completion, Delta, LivePolicy, Policy, Request, TokenCounter
from habitd.daemon.models.embedder import Embedder, OnnxEmbedder
from habitd.daemon.models.encoder import base_for
from habitd.daemon.models.entailment import Entailment, OnnxEntailment
from habitd.daemon.models.llama.supervisor import Supervisor
from habitd.daemon.models.llama.vocabulary import Vocabulary
from habitd.daemon.models.llama.worker import WorkerSettings
from habitd.daemon.models.local import LocalPolicy
from habitd.daemon.models.openai import OpenAIChat
from habitd.daemon.models.remote import RemotePolicy, TokenEstimator
from habitd.daemon.models.template import ChatTemplate
from habitd.store.adapters import sha256
from habitd.store.errors import HabitError
from habitd.store.folder import Folder


@dataclass(frozen=True, kw_only=True)
class Runtime:
    gguf: Path | None  # None if the policy is remote, and takes no adapters
    base: str  # the GGUF's SHA-256, which ties adapters to it
    tokens: TokenCounter
    embedder: Embedder
    pauser: BackgroundPauser
    policy: LivePolicy
    background: Policy
    beside_trainer: Policy  # like `background`, on the cores that a trainer leaves
    encoder_base: Callable[[Sequence[str], bool], Path] | None = None  # as `base_for`
    entailment: Entailment | None = None
    # A trainer runs inside this, which has the background policy give it its share of the GPU.
    training: Callable[[], AbstractAsyncContextManager[None]] = nullcontext


@dataclass(frozen=True)
class Foreground:
    """A policy that pauses background work for as long as it generates."""

    policy: LivePolicy
    pauser: BackgroundPauser

    @property
    def problem(self) -> str | None:
        return self.policy.problem

    async def prepare(self, request: Request) -> None:
        await self.policy.prepare(request)

    async def generate(self, request: Request) -> AsyncIterator[Delta | Completion]:
        await self.pauser.give_turn()
        with self.pauser.paused():
            async for piece in self.policy.generate(request):
                yield piece


@dataclass(frozen=True)
class Background:
    """A policy that starts no request during a pause, for a server that cannot be frozen."""

    policy: Policy
    pauser: BackgroundPauser

    async def generate(self, request: Request) -> AsyncIterator[Delta | Completion]:
        await self.pauser.resumed()
        async for piece in self.policy.generate(request):
            yield piece


def load(config: Config) -> AbstractAsyncContextManager[Runtime]:
    """Downloads and converts what is missing. The weights load at the policy's first request."""
    return _remote(config, config.remote) if config.remote else _local(config)


@asynccontextmanager
async def _local(config: Config) -> AsyncIterator[Runtime]:
    model = config.model
    gguf = await _gguf(model)
    base, embedder, vocabulary = await asyncio.gather(
        asyncio.to_thread(sha256, gguf),
        asyncio.to_thread(OnnxEmbedder, model.embedder, model.cores),
        asyncio.to_thread(Vocabulary, gguf),
    )
    needs = (spec.max_prompt_tokens + spec.max_output_tokens for spec in config.agents.values())
    settings = WorkerSettings(
        gguf=gguf,
        context=max(needs, default=256),
        threads=model.cores,
        gpu_layers=None if model.gpu_layers == "auto" else model.gpu_layers,
    )
    trainer = await asyncio.to_thread(_trainer_on_gpu, config)
    pauser = BackgroundPauser()
    serving = {"trainer": trainer, "prefixes": (Folder(config.data_dir).prefixes, base)}
    live = Supervisor(settings.model_copy(update=serving), model.timeout)
    background = Supervisor(settings, model.timeout, pauser)
    spare = {"threads": max(model.cores // 2, 1)}
    beside = Supervisor(settings.model_copy(update=spare), model.timeout, pauser)

    @asynccontextmanager
    async def training() -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            if trainer:
                for worker in (background, beside):
                    await stack.enter_async_context(worker.beside(trainer))
            yield

    with closing(vocabulary):
        try:
            template = ChatTemplate(vocabulary)
            yield Runtime(
                gguf=gguf,
                base=base,
                tokens=template,
                embedder=embedder,
                pauser=pauser,
                policy=Foreground(LocalPolicy(live, template), pauser),
                background=LocalPolicy(background, template),
                beside_trainer=LocalPolicy(beside, template),
                encoder_base=partial(base_for, model.encoder),
                entailment=_entailment(model),
                training=training,
            )
        finally:
            await asyncio.gather(live.close(), background.close(), beside.close())


@asynccontextmanager
async def _remote(config: Config, remote: Remote) -> AsyncIterator[Runtime]:
    """With adapters, the server must serve the very model that they are trained on here."""
    gguf = await _gguf(config.model) if remote.adapters else None
    base = await asyncio.to_thread(sha256, gguf) if gguf else f"remote {remote.model}"
    embedder = await asyncio.to_thread(OnnxEmbedder, config.model.embedder, config.model.cores)
    pauser = BackgroundPauser()
    # Only a server on this machine competes with the trainer for cores.
    shared = pauser if is_loopback(urlsplit(remote.url).hostname or "") else BackgroundPauser()
    chat = OpenAIChat(remote, "remote", config.model.timeout, "model.timeout")
    async with aclosing(chat):
        policy = RemotePolicy(remote, chat)
        yield Runtime(
            gguf=gguf,
            base=base,
            tokens=TokenEstimator(long_menus=not gguf),
            embedder=embedder,
            pauser=pauser,
            policy=Foreground(policy, shared),
            background=Background(policy, shared),
            beside_trainer=Background(policy, shared),
            encoder_base=partial(base_for, config.model.encoder) if gguf else None,
            entailment=_entailment(config.model),
        )


def _trainer_on_gpu(config: Config) -> card.Footprint | None:
    """What to leave room for. None if training is sure to be on the CPU."""
    train = config.train
    if train.device == "cpu" or card.torch_is_for_cpu():
        return None
    return card.planned(train.rank, qlora=train.qlora, bf16=train.bf16)


def _entailment(model: Model) -> Entailment | None:
    return OnnxEntailment(model.entailment) if model.entailment else None


async def _gguf(model: Model) -> Path:
    gguf = model.gguf or await asyncio.to_thread(download.quantized, model.base)
    if not gguf.is_file():
        raise HabitError(f"model.gguf: {gguf} is not a file")
    return gguf
