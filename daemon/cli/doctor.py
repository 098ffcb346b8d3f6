"""Tries each thing that the daemon depends on, and says what to do about a failure."""

import asyncio
import importlib.util
import json
import os
import shutil
import socket
import sqlite3
import uuid
from collections.abc import Awaitable, Callable
from contextlib import aclosing, closing
from dataclasses import dataclass

import aiomqtt

from habitd.daemon.agent.prompt import Prompter
from habitd.daemon.background import spawn
from habitd.daemon.cli.client import daemon_address
from habitd.daemon.config.agent import AgentSpec
from habitd.daemon.config.endpoint import Upstream
from habitd.daemon.config.schema import Config
from habitd.daemon.models import card, runtime
from habitd.daemon.models.openai import FEWEST_COMPLETION_TOKENS, HttpError, OpenAIChat, TimedOut
from habitd.daemon.server.http.auth import Access
from habitd.daemon.tools.broker import BrokerClient
from habitd.store.errors import HabitError
from habitd.store.folder import LOW_SPACE, Folder
from habitd.store.reader import Reader
from habitd.store.registry import AdapterRegistry

BROKER_SECONDS = 5


@dataclass(frozen=True)
class Check:
    name: str
    ok: bool
    found: str
    advice: str | None = None


class CheckFailed(HabitError):
    def __init__(self, found: str, advice: str) -> None:
        super().__init__(found)
        self.advice = advice


class Doctor:
    """Takes no lock and stores nothing, so that it can run beside the daemon."""

    def __init__(self, config: Config) -> None:
        self._config, self._folder = config, Folder(config.data_dir)
        self._base: str | None = None

    async def run_checks(self) -> list[Check]:
        probes: list[tuple[Callable[[], Awaitable[str]], str]] = [
            (self.model, "Check [model]. The first start must reach Hugging Face."),
            (self.broker, "Check that the broker runs, and [mqtt]: url, password, certificates."),
            (self.disk, "Run this as the daemon's user, or change data_dir."),
            (self.device, 'Set train.device = "auto", or install torch for your GPU.'),
            (self.adapter, "Run `habitd verify`, and restore a backup if the log is damaged."),
            (self.tokens, "Write one with `openssl rand -hex 24 > FILE`."),
        ]
        checks = []
        for probe, advice in probes:
            try:
                checks.append(Check(probe.__name__, True, await probe()))
            except (HabitError, OSError, sqlite3.Error, aiomqtt.MqttError) as error:
                checks.append(
                    Check(probe.__name__, False, str(error), getattr(error, "advice", advice))
                )
        return checks + await self.upstreams()

    async def upstreams(self) -> list[Check]:
        """One check for each that the config names, however many agents share it."""
        tables = {"upstream": self._config.upstream}
        tables |= {f"agents.{n}.upstream": one.upstream for n, one in self._config.agents.items()}
        distinct: dict[object, tuple[Upstream, str]] = {}
        for table, spec in tables.items():
            if spec:
                request = spec.url, spec.model, spec.key_file, repr(spec.extra)
                distinct.setdefault(request, (spec, table))
        return await asyncio.gather(*(_check_upstream(*one) for one in distinct.values()))

    async def model(self) -> str:
        async with runtime.load(self._config) as loaded:
            self._base = loaded.base
            await loaded.policy.prepare(
                Prompter("doctor", AgentSpec(), loaded.tokens, ()).probe(None)
            )
            if problem := loaded.policy.problem:
                raise CheckFailed(
                    problem, "Check that the server runs, and [remote]: url, key_file."
                )
        return f"{self._config.served} {'answers' if self._config.remote else 'loads and runs'}"

    async def broker(self) -> str:
        mqtt = self._config.mqtt
        if mqtt.url == "embedded":
            if not daemon_address(self._folder):
                try:
                    socket.create_server(("127.0.0.1", mqtt.port)).close()
                except OSError:
                    advice = f'Change mqtt.port, or use it: url = "mqtt://127.0.0.1:{mqtt.port}".'
                    raise CheckFailed(
                        f"port {mqtt.port} is taken by a broker, or another program", advice
                    ) from None
            return "the embedded one, which queues nothing while the daemon is down"
        topic, address = f"{mqtt.prefix}/doctor/{uuid.uuid4().hex}", mqtt.address
        where = f"{address['hostname']}:{address['port']}"
        async with BrokerClient(mqtt, timeout=BROKER_SECONDS) as client:
            await client.subscribe(topic, qos=1)
            await client.publish(topic, "?", qos=1)
            try:
                await asyncio.wait_for(anext(client.messages), BROKER_SECONDS)
            except TimeoutError:
                advice = f"In its ACL, let this user read and write {mqtt.prefix}/#."
                raise CheckFailed(f"a message to {where} never came back", advice) from None
        return f"a message to {where} came back"

    async def disk(self) -> str:
        root = self._folder.root
        there = next(path for path in (root, *root.parents) if path.exists())
        if not (there.is_dir() and os.access(there, os.W_OK | os.X_OK)):
            raise HabitError(f"{there} is no folder that this user can write")
        if (free := shutil.disk_usage(there).free) < LOW_SPACE:
            raise CheckFailed(
                f"{there} has {free // 10**6} MB free", "Free some space, or move data_dir."
            )
        if self._folder.log.exists() and root.stat().st_mode & 0o077:
            raise CheckFailed(f"other users can read {root}", "Run `chmod 700` on it.")
        return f"{free / 1e9:.1f} GB are free for {root}"

    async def device(self) -> str:
        if self._config.train.qlora and not importlib.util.find_spec("bitsandbytes"):
            raise CheckFailed("train.qlora needs bitsandbytes", "Install habitd's `qlora` extra.")
        process = await spawn("habitd.trainer.probe", self._config.train.device)
        if not (said := (await process.communicate())[0]):
            raise CheckFailed("torch does not load", "Install habitd again; the cause is above.")
        if "error" in (found := json.loads(said)):
            raise HabitError(found["error"])
        bf16 = found["bf16"] and self._config.train.bf16
        runs = f"training runs on the {found['device']}, in {'bf16' if bf16 else 'float32'}"
        if not found["fallback"]:
            return runs
        if card.torch_is_for_cpu():  # which takes the owner's choice
            return f"{runs}, as {found['fallback']}"
        advice = 'Install a torch that fits the card and its driver, or set train.device = "cpu".'
        raise CheckFailed(f"{runs}, as {found['fallback']}", advice)

    async def adapter(self) -> str:
        if not (self._folder.log.exists() and self._base):
            return "none yet" if self._base else "not checked, as that needs the model"
        served = []
        with closing(Reader(self._folder.log)) as reader:
            for name in self._config.agents:
                serving = AdapterRegistry(name, self._base, str, self._folder, reader).serving()
                if serving.skipped:
                    advice = (
                        f"Restore a backup, or run `habitd adapter rollback {name}` or `train`."
                    )
                    raise CheckFailed(serving.skipped[0], advice)
                served.append(f"{name} serves {serving.adapter or 'none'}")
        return "; ".join(served) or "the config declares no agent"

    async def tokens(self) -> str:
        Access("", tokens := self._config.tokens)
        return f"{len(tokens)} can be read" if tokens else "none, so only this machine can connect"


async def _check_upstream(spec: Upstream, table: str) -> Check:
    advice = f"Write the key alone into {table}.key_file, and let this user read it."
    try:
        chat = OpenAIChat(spec, table, spec.timeout, f"{table}.timeout", patient=False)
        advice = f"Check that the server runs, and {table}.url, which mostly ends in /v1."
        async with aclosing(chat):
            await chat.probe({"max_tokens": FEWEST_COMPLETION_TOKENS})
    except HabitError as error:
        return Check("upstream", False, f"{spec.model}: {error}", _remedy(error, table) or advice)
    return Check("upstream", True, f"{spec.model} answers")


def _remedy(error: HabitError, table: str) -> str | None:
    match error:
        case TimedOut():
            return f"Try again once it has loaded its model, or raise {table}.timeout."
        case HttpError(status=401 | 403):
            return f"Put a key that may use this model into the file at {table}.key_file."
        case HttpError(status=402 | 429):
            return "Check the account's credit and rate limit, or try again later."
        case HttpError(status=400 | 404 | 422):
            return f"Check {table}.model and {table}.extra, and that {table}.url has its /v1."
    return None
