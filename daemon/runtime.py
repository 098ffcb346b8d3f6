"""The models that a core runs on."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass
from pathlib import Path

from habitd.daemon.agent.chat import Chat
from habitd.daemon.agent.policy import Policy
from habitd.daemon.brake import Brake
from habitd.daemon.config import Config
from habitd.daemon.memory.embedder import Embedder, OnnxEmbedder
from habitd.daemon.policy import models
from habitd.daemon.policy.supervisor import Supervised, Supervisor
from habitd.daemon.policy.vocabulary import Vocabulary
from habitd.daemon.policy.worker import Settings
from habitd.store.adapters import sha256
from habitd.store.errors import HabitError


@dataclass(frozen=True)
class Runtime:
    gguf: Path
    base: str  # the GGUF's SHA-256, which ties adapters to it
    chat: Chat
    embedder: Embedder
    policy: Supervised  # for live tasks
    background: Policy  # in a process of its own, which the brake can freeze at any moment
    brake: Brake
    beside_trainer: Policy  # like the background's, on the cores that a trainer leaves


@asynccontextmanager
async def load(config: Config) -> AsyncIterator[Runtime]:
    """Downloads and converts what is missing. The weights load at the policy's first request."""
    model = config.model
    gguf = model.gguf or await asyncio.to_thread(models.quantized, model.base)
    if not gguf.is_file():
        raise HabitError(f"model.gguf: {gguf} is not a file")
    base, embedder, vocabulary = await asyncio.gather(
        asyncio.to_thread(sha256, gguf),
        asyncio.to_thread(OnnxEmbedder, model.embedder),
        asyncio.to_thread(Vocabulary, gguf),
    )
    needs = (spec.max_prompt_tokens + spec.max_output_tokens for spec in config.agents.values())
    settings = Settings(
        gguf=gguf,
        context=max(needs, default=256),
        threads=model.cores,
        gpu_layers=None if model.gpu_layers == "auto" else model.gpu_layers,
    )
    room = {"beside_trainer": config.train.device != "cpu", "qlora": config.train.qlora}
    live, brake = Supervisor(settings.model_copy(update=room), model.timeout), Brake()
    background = Supervisor(settings, model.timeout, brake)
    spare = {"threads": max(model.cores // 2, 1)} | room
    beside = Supervisor(settings.model_copy(update=spare), model.timeout, brake)
    with closing(vocabulary):
        try:
            yield Runtime(gguf, base, Chat(vocabulary), embedder, live, background, brake, beside)
        finally:
            await asyncio.gather(live.close(), background.close(), beside.close())
