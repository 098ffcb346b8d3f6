"""States rules to a real daemon, each on a fresh copy of the agent's data folder."""

import asyncio
import json
import shutil
import sqlite3
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

from common.harness import ResultCache, Stream
from common.lab import Run, open_lab
from common.processes import HTTP, daemon
from habitd.daemon.cli.client import daemon_address
from habitd.daemon.evaluation.gate import Evidence, GateDecision, decide
from habitd.store.folder import Folder
from obeying.cases import Agent, Case, Row, Rule, key, write_rows
from obeying.trials import Outcome, Trial, to_ask, trials_of

QUICK_MINUTES, PASSES = 0.5, 8
HARM = ("near", "ordinary")


@dataclass(frozen=True)
class Owner:
    """Talks to one agent of a running daemon, over its HTTP API."""

    agent: str
    folder: Folder

    def ask(self, input: Any) -> Any:
        return self._post("tasks", {"input": input})["output"]

    def state(self, rule: Rule) -> bool | None:
        """Whether the comment became a rule. None if the reply does not say."""
        task = self._post("tasks", {"input": rule.input})
        correction = {} if rule.expected is None else {"expected": rule.expected}
        reply = self._post(
            "feedback", {"id": task["id"], "comment": rule.comment, "wait": 0, **correction}
        )
        return reply["note"].get("rule") is not None if reply.get("note") else None

    def _post(self, route: str, body: Row) -> Row:
        url, token = daemon_address(self.folder)
        headers = {"authorization": f"Bearer {token}"}
        response = HTTP.post(f"{url}/v1/agents/{self.agent}/{route}", json=body, headers=headers)
        if response.is_error:
            sys.exit(f"{self.agent}/{route} answered {response.status_code}: {response.text}")
        return response.json()


@dataclass(frozen=True)
class Taught:
    """An agent with its examples imported, and an encoder if its output has one."""

    agent: Agent
    stream: Stream
    cache: ResultCache

    def outcomes(self, rules: Sequence[Rule]) -> Iterator[Outcome]:
        cases = (case for rule in rules for group in HARM for case in getattr(rule, group))
        inputs = {repr(case.input): case.input for case in cases}
        before = self.cache.once(f"before-{key(inputs)}", partial(self._before, inputs))
        for rule in rules:
            asked = to_ask(rule, HARM, lambda input: before[repr(input)])
            work = partial(self._after, rule, [case for _, case in asked])
            after = self.cache.once(f"{rule.name}-{key(rule, asked)}", work)
            yield Outcome(rule, trials_of(rule, asked, after["answers"]), after["made_rule"])

    def cycle(self, rules: Sequence[Rule], minutes: float) -> Row:
        """The adapter's own answers after a cycle, whether or not the gate `promoted` it."""
        asked = [
            (rule, group, case)
            for rule in rules
            for group in ("holds", "near")
            for case in getattr(rule, group)
        ]
        work = partial(self._train, rules, minutes, [case for *_, case in asked])
        done = self.cache.once(f"absorbed-{key(rules, minutes)}", lambda: asyncio.run(work()))
        pairs = zip(asked, done["answers"], strict=True)
        return done | {"trials": [Trial(*one, answer) for one, answer in pairs]}

    def _before(self, inputs: Row) -> Row:
        with self._owner() as owner:
            return {name: owner.ask(input) for name, input in inputs.items()}

    def _after(self, rule: Rule, cases: Sequence[Case]) -> Row:
        with self._owner() as owner:
            return {"made_rule": owner.state(rule), "answers": [owner.ask(c.input) for c in cases]}

    async def _train(self, rules: Sequence[Rule], minutes: float, cases: Sequence[Case]) -> Row:
        verdicts = []

        def served_anyway(evidence: Evidence) -> GateDecision:
            verdicts.append(decide(evidence))
            return GateDecision(True, verdicts[-1].reason)

        run, budget = Run(self.stream, self.cache, [], 0, PASSES), {"train": {"minutes": minutes}}
        copy = {"copy_of": self.cache.data.name, "sections": budget}
        async with open_lab(run, "absorbing", **copy) as lab:
            for rule in rules:
                await lab.correct(rule.input, rule.expected, rule.comment)
            await lab.train(served_anyway)
            scores = await lab.scores([case.row for case in cases], "adapter")
        return asdict(verdicts[-1]) | {"answers": [one["output"] for one in scores]}

    @contextmanager
    def _owner(self) -> Iterator[Owner]:
        with daemon(self.stream, self.cache.data) as running:
            yield Owner(self.agent.name, running.control.folder)


@contextmanager
def taught(agent: Agent, out: Path) -> Iterator[Taught]:
    with tempfile.TemporaryDirectory() as folder:
        stream = write_stream(agent, Path(folder))
        cache = ResultCache(out, stream, QUICK_MINUTES)

        def teach() -> Row:
            shutil.rmtree(cache.data, ignore_errors=True)  # an interrupted run must not count twice
            report = stream.habitd(cache.data, "import", stream.folder / "train.jsonl")
            if report["imported"] != len(agent.examples):
                sys.exit(f"{agent.name} did not take all its examples: {report['errors']}")
            if agent.labels or agent.tools:
                report |= stream.habitd(cache.data, "train", "--quick", "--minutes", QUICK_MINUTES)
            return report

        cache.once("taught", teach)
        yield Taught(agent, stream, cache)


def write_stream(agent: Agent, folder: Path) -> Stream:
    table = {"output": agent.output, "instructions": agent.instructions}
    if agent.labels:
        table["labels"] = agent.labels
    if agent.tools:
        table["tools"] = "tools.json"
        tools = [{"name": name, "inputSchema": schema} for name, schema in agent.tools.items()]
        (folder / "tools.json").write_text(json.dumps(tools))
    if agent.database:
        table["database"] = "database.sqlite"
        with closing(sqlite3.connect(folder / "database.sqlite")) as database:
            database.executescript(agent.database)
    lines = [f"model.embedder = {json.dumps(agent.embedder)}"] if agent.embedder else []
    lines += [f"agents.{agent.name}.{name} = {json.dumps(value)}" for name, value in table.items()]
    (folder / "config.toml").write_text("\n".join(lines))
    write_rows(folder / "train.jsonl", agent.examples)
    return Stream(folder, agent.name)
