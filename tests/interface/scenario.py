"""One owner's day on scripted models, from outside, with every reply noted."""

import asyncio
import io
import json
import re
import secrets
import sys
from contextlib import redirect_stdout
from functools import partial

import aiomqtt
import httpx
import numpy as np
import pytest
from safetensors.numpy import save_file

from habitd.daemon.cli.app import main
from habitd.daemon.cli.demo.story import free_port
from habitd.daemon.config.load import load
from habitd.daemon.server.app import Core
from habitd.daemon.server.serve import serving
from tests.interface.surface import Replies
from tests.support.pupil import Pupil
from tests.support.scripted import write_rows

CONFIG = """
data_dir = "data"
model.threads = 1
mqtt.port = {port}
http.listen = "127.0.0.1:0"
train = {{after_feedback = 0, every_hours = 0}}
tokens.owner = {{file = "token", scopes = ["ask", "teach", "operate"]}}
agents.a = {{}}
agents.lamp = {{output = "tool_call", tools = "tools.json", memories = 2}}
agents.clerk = {{output = "sql", database = "shop.sqlite", max_steps = 2, practice.tasks = 3}}
"""
ORDERS = ("light the hall", "light the den", "now the porch", "please light up the porch")
LIGHT = {"name": "light", "parameters": {"properties": {"room": {"type": "string"}}}}


def light(room):
    return {"name": "light", "arguments": {"room": room}}


class Scenario:
    def __init__(self, folder, models, monkeypatch):
        self.folder, self.models, self.patch = folder, models, monkeypatch
        self.replies, self.port, self.token = Replies(), free_port(), secrets.token_hex()
        monkeypatch.chdir(folder)
        monkeypatch.setenv("HABITD_CONFIG", str(folder / "config.toml"))
        scripted = partial(Core.open, load=models.load, trainer=models.trainer)
        monkeypatch.setattr(Core, "open", scripted)
        for name, text in {
            "config.toml": CONFIG.format(port=self.port),
            "token": self.token,
            "tools.json": json.dumps([LIGHT]),
            "config.json": '{"model_type": "qwen2", "num_attention_heads": 1}',  # the model's
        }.items():
            (folder / name).touch(mode=0o600)
            (folder / name).write_text(text)
        parcels = [{"input": f"parcel {n}", "expected": f"depot {n}"} for n in range(200)]
        write_rows(folder / "parcels.jsonl", [{"input": "no answer"}, *parcels])
        rows = ({"input": order, "expected": light(order.split()[-1])} for order in ORDERS)
        write_rows(folder / "rooms.jsonl", rows)

    async def play(self):
        await asyncio.to_thread(self.run, "import a parcels.jsonl")
        async with Core.open(load()) as core, serving(core) as url:
            await asyncio.to_thread(self.teach)
            await asyncio.to_thread(self.improve)
            await self.mqtt()
            await asyncio.to_thread(self.http, url)
        await asyncio.to_thread(self.keep)
        return dict(sorted(self.replies.items()))

    def run(self, line, label=None, status=0):
        words = line.split()
        self.patch.setattr(sys, "argv", ["habitd", *words, "--json"])
        with redirect_stdout(io.StringIO()) as out, pytest.raises(SystemExit) as ended:
            main()
        assert ended.value.code == status, (line, out.getvalue())
        name = re.match(r"((adapter|job|knowledge|memory|service) )?\S+", line)[0]
        return self.replies.add(label or name, json.loads(out.getvalue()))

    def job(self, line, agent):
        """And `status` after it, where each kind of job fills in its own part of the verdict."""
        self.run(line)
        verdict = self.run("status")["agents"][agent]["cycle"]["verdict"]
        self.replies.add(f"status after {line.partition(f' {agent}')[0]}", verdict, "verdict")

    def lines(self, name):
        return [json.loads(line) for line in (self.folder / name).read_text().splitlines()]

    def teach(self):
        Pupil(self.models)
        self.job("evolve a", "a")
        self.run("ask a 300 --id first --subject guest")
        self.run("feedback a first --reward 0 --expected 300 --comment count")
        self.run("ask nobody 1", "a failed command", status=1)
        self.run("import a parcels.jsonl --dry-run --limit 3", "import --dry-run")
        self.run("learn a parcels.jsonl --limit 3 --feedback reward --tries 2")
        # The CPU decides which of the equally near parcels are shown, so none may stand out.
        self.run("learn a parcels.jsonl --limit 3", "learn with answers")
        tip = self.run("memory add a smile")["id"]
        for action in ("pin", "unpin", "retire", "restore"):
            self.run(f"memory {action} a {tip}")
        self.run("memory maintain a --replays 2")
        for entry in {one["level"]: one for one in self.run("memory list a --limit 999")}.values():
            self.run(f"memory show a {entry['id']}")
        self.run("ask a parcel,900 --id valued")  # which is shown a measured tip
        self.run("why a valued")
        self.run("knowledge export a knowledge.json")
        self.run("knowledge import clerk knowledge.json")
        self.replies.add("knowledge file", json.loads((self.folder / "knowledge.json").read_text()))

    def improve(self):
        Pupil(self.models).heeds = ()  # so that an adapter has something to fix
        self.run("train a --estimate", "train --estimate")
        self.job("train a", "a")
        self.job("calibrate a", "a")
        self.run("eval a parcels.jsonl --limit 4 --save scores.jsonl")
        self.replies.add("eval --save", self.lines("scores.jsonl"))
        self.run("ask a 300,301 --id second")
        self.run("feedback a second --reward 1 --expected 301 --comment add")
        for line in ("why a second", "knowledge list a", "adapter list a", "page"):
            self.run(line)

        self.models.policy.script = lambda _: ["SELECT amount FROM stock"]
        self.run("ask clerk nuts --id stepped")
        self.run("why clerk stepped")
        self.job("practice clerk --no-train", "clerk")
        self.run("memory list clerk --invented")

        self.models.policy.script = lambda _: [json.dumps(light("hall"))]
        self.run("import lamp rooms.jsonl")
        self.run("memory add lamp gently --pin")
        self.job("job export lamp job", "lamp")
        self.train_elsewhere(self.folder / "job")
        self.models.policy.needs_turns = 99  # so that it does not read that adapter
        self.job("job import lamp job", "lamp")
        self.models.policy.needs_turns = 0
        Pupil(self.models).heeds = ()

    def train_elsewhere(self, job):
        sent = json.loads((job / "job.json").read_text())
        (adapter := job / "adapter").mkdir()
        name = "base_model.model.model.layers.0.mlp.up_proj.lora_{}.weight"
        weights = {name.format(side): np.ones((2, 2), np.float32) for side in "AB"}
        save_file(weights, adapter / "adapter_model.safetensors")
        (adapter / "adapter_config.json").write_text('{"lora_alpha": 4}')
        result = {"id": sent["id"], "weights": sent["weights"], "report": {}}
        (adapter / "result.json").write_text(json.dumps(result))

    async def mqtt(self):
        async with asyncio.timeout(60), aiomqtt.Client("127.0.0.1", self.port) as client:
            for topic in ("status", "a/receipt", "a/result", "a/error"):
                await client.subscribe(f"habitd/{topic}")
            assert (await anext(client.messages)).payload == b"online"
            for topic, body, answers in [
                ("task", {"id": "sent", "input": "400", "subject": "guest"}, 2),
                ("feedback", {"id": "sent", "reward": 1}, 1),
                ("feedback", {"id": "unknown", "reward": 1}, 1),
            ]:
                await client.publish(f"habitd/a/{topic}", json.dumps(body), qos=1)
                for _ in range(answers):
                    said = await anext(client.messages)
                    self.replies.add(f"{topic} to MQTT, {said.topic}", json.loads(said.payload))

    def http(self, url):
        chat = {"model": "a", "messages": [{"role": "user", "content": "600"}]}
        headers = {"authorization": f"Bearer {self.token}"}
        with httpx.Client(base_url=url, headers=headers, trust_env=False, timeout=60) as client:
            for route, body in [
                ("POST /v1/agents/a/tasks", {"id": "posted", "input": "500", "subject": "s"}),
                ("POST /v1/agents/a/tasks", {"id": "posted", "input": "501"}),
                ("POST /v1/agents/a/feedback", {"id": "posted", "expected": "5", "comment": "c"}),
                ("POST /v1/agents/a/feedback", {"id": "unknown", "reward": 1}),
                ("POST /v1/chat/completions", chat),
                ("POST /v1/chat/completions", {"model": "a"}),
                *((f"GET {path}", None) for path in ("/v1/models", "/v1/models/a")),
                *((f"GET {path}", None) for path in ("/v1/status", "/health")),
                ("POST /v1/agents/a/rollback", None),
                ("POST /v1/agents/a/forget", {"id": "posted", "confirm": True}),
                ("POST /v1/agents/clerk/train", None),
            ]:
                said = client.request(*route.split(), json=body)
                self.replies.add(f"{route} {said.status_code}", said.json())
            page = client.get("/metrics").text
        line = self.replies["GET /metrics"] = {}
        for name, kind in re.findall(r"# TYPE (habitd_\w+) (\w+)", page):
            labels = re.search(rf"^{name}(_bucket)?\b(\S*)", page, re.MULTILINE)[2]
            line[name] = " ".join([kind, *re.findall(r"(\w+)=", labels)])

    def keep(self):
        """With no daemon, whose schedule could take up the gate that is cut short here."""
        self.models.policy.script = lambda _: 1 / 0
        self.run("train a", "a failed command", status=1)
        Pupil(self.models).heeds = ()
        self.run("adapter gate a")
        self.events()  # before some are erased
        for settings in self.folder.glob("data/**/adapter_config.json"):
            settings.write_text("{}")  # the scripted trainer's is not JSON
        for line in (
            "adapter export a peft --format peft",
            "adapter rollback a",
            "dataset a dataset.jsonl",
            "forget --subject guest --yes",
            "export log.jsonl",
            "verify",
            "rebuild",
            "backup backup.zip",
            "restore backup.zip --replace",
        ):
            self.run(line)
        self.replies.add("dataset file", self.lines("dataset.jsonl"))
        self.events()

    def events(self):
        for event in self.run("export", "export with no file"):
            self.replies.add(f"event {event['kind']}", event["payload"], "payload")
