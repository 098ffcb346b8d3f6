"""From no examples: BFCL's multi-turn tasks, before and after practice on its tools alone."""

import argparse
import asyncio
import json
import shutil
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from common.harness import ResultCache, Stream, gain, share
from common.lab import Lab
from habitd.daemon.agent.agent import Agent
from habitd.daemon.agent.generate import Actor
from habitd.daemon.agent.rollout import DONE
from habitd.daemon.agent.router import Deployment
from habitd.daemon.agent.selection import default_context
from habitd.daemon.agent.tool_loop import run_tool_loop
from habitd.daemon.config.schema import Config
from habitd.daemon.environments.bfcl import Bfcl, BfclOptions
from habitd.daemon.environments.bfcl.tasks import Task, read_tasks
from habitd.daemon.learning.jobs import PractiseJob
from habitd.daemon.models.base import Policy
from habitd.daemon.outputs.base import OutputFormat
from habitd.daemon.server.app import Core
from habitd.daemon.tools.executor import Refused, ToolExecutor
from habitd.environments import WON, Call
from habitd.store.experience import Memory
from habitd.store.outputs import Text
from habitd.store.records import Step
from quality.mentor_server import mentor_table

APIS = ("TradingBot", "VehicleControlAPI")  # the two with the most tasks of their own
ARMS = ("adapter", "memory")  # after practice; the adapter has the memory too
MINUTES = 20.0
EARLIER = 3  # turns that the prompt shows
CONFIG = """
[train]
batch = 1  # each example has the tools' long menu, and three tasks
reinforce_share = 0  # and one group of rollouts would take the whole share

[agents.assistant]
instructions = "Do what the user asks, by calling tools."
max_steps = 6
max_output_tokens = 64
max_prompt_tokens = 1792
memories = 2
write = false

[agents.assistant.practice]
environment = "bfcl"
quests = false
options = {{ apis = {apis}, without = {ids} }}
"""

Passed = dict[str, list[list[bool]]]  # for each arm, each turn of each task


class OneWord(OutputFormat):
    """BFCL checks no words, so the model's closing ones are not waited for."""

    def grammar(self, known: Any, rejected: Any = ()) -> str:
        return "answer: WORD\n" + r"WORD: /\S{1,16}/ & ~/CALL/"


class Services:
    """The environment's APIs as the toolbox of a live task."""

    def __init__(self, agent: Agent, environment: Bfcl) -> None:
        self.tools, self._environment = agent.toolbox.tools, environment

    async def call(self, call: Call) -> str:
        if (seen := await self._environment.step(call)).failed:
            raise Refused(seen.text)
        return seen.text


def own_tasks(api: str) -> list[Task]:
    """The tests. Practice starts only from the states of the tasks that have a second API."""
    return [task for task in read_tasks() if task.states.keys() == {api}]


async def converse(
    agent: Agent, served: Deployment, policy: Policy, environment: Bfcl, task: Task
) -> list[bool]:
    """Whether each turn passes. A turn that fails is replaced by the reference, for the next."""
    actor = Actor(agent.prompter.adapted(OneWord()), policy, served.gguf)
    passed, earlier = list[bool](), list[Memory]()
    for turn in task.turns:
        made = [[step.call for step in one.steps] for one in earlier]
        environment.enter(task, made)
        steps: list[Step] = []
        if environment.can_solve(turn):
            context = default_context(agent.prompter, await agent.recall(turn.request, served))
            context = replace(context, shown=[*context.shown, *earlier[-EARLIER:]])
            executor = ToolExecutor(Services(agent, environment))
            await run_tool_loop(actor, context, executor)
            passed.append(WON in await environment.check())
            steps = executor.steps
        if not (steps and passed[-1]):
            environment.enter(task, made)
            seen = [(call, await environment.step(call)) for call in turn.calls]
            steps = [Step(call=call, result=one.text, failed=one.failed) for call, one in seen]
        earlier.append(Memory(0, task.id, turn.request, Text(DONE), steps=tuple(steps)))
    return passed


def write_stream(out: Path, api: str, model: str | None) -> Stream:
    (folder := out / f"bfcl-{api}").mkdir(parents=True, exist_ok=True)
    ids = json.dumps([task.id for task in own_tasks(api)])
    base = f"model.base = {json.dumps(model)}\n" if model else ""
    (folder / "config.toml").write_text(base + CONFIG.format(apis=json.dumps([api]), ids=ids))
    return Stream(folder, "assistant")


def measure(options: argparse.Namespace) -> dict[str, float]:
    """`--rows` names APIs and arms, and `--test-rows` limits the tasks of each API."""
    rows, figures = options.rows or (), dict[str, float]()
    passed: dict[str, list[list[bool]]] = {}
    for api in [row for row in rows if own_tasks(row)] or APIS:
        practice, arms = _one_api(api, [arm for arm in ARMS if arm in rows] or ARMS, options)
        figures[f"{api}_promoted"] = int(practice["cycle"]["promoted"])
        figures[f"{api}_steps"] = practice["cycle"]["training"].get("steps", 0)
        figures |= {f"{api}_{way}": count for way, count in practice["tasks"]["ways"].items()}
        for arm, tasks in arms.items():
            figures[f"{api}_{arm}"] = sum(map(sum, tasks)) / sum(map(len, tasks))
            passed.setdefault(arm, []).extend(tasks)
    turns = {arm: [turn for task in tasks for turn in task] for arm, tasks in passed.items()}
    whole = {arm: [*map(all, tasks)] for arm, tasks in passed.items()}
    figures |= {"turns": len(turns["before"]), "tasks": len(whole["before"])}
    for arm in passed:
        figures |= share(f"turns_{arm}", turns[arm]) | share(f"tasks_{arm}", whole[arm])
        if arm != "before":
            name = "bfcl_gain" if arm == "served" else f"{arm}_gain"
            figures |= gain(name, turns[arm], turns["before"])
            figures |= gain(f"{name}_tasks", whole[arm], whole["before"])
    return figures


def _one_api(api: str, arms: Sequence[str], options: argparse.Namespace) -> tuple[Any, Passed]:
    """The result of practice, and the tests' turns for each arm. "served" is the gate's choice."""
    stream, trains = write_stream(options.out, api, options.model), "adapter" in arms
    minutes, tests = options.minutes or MINUTES, own_tasks(api)[: options.test_rows]
    cache = ResultCache(options.out, stream, (minutes, trains, options.mentor))

    def open_core(name: str, **tables: Any) -> Any:
        table = stream.config | {"data_dir": cache.folder / name, **tables}
        return Core.open(Config.model_validate(table, context={"folder": stream.folder}))

    async def practise() -> Any:
        shutil.rmtree(cache.folder / "practised", ignore_errors=True)
        with mentor_table(options.mentor) as mentor:
            async with open_core("practised", **mentor) as core:
                return await Lab(core, stream.agent).run(PractiseJob(minutes, trains))

    async def score(name: str, adapter: str | None) -> list[list[bool]]:
        async with open_core(name) as core:
            agent, environment = core.agents[stream.agent], Bfcl(BfclOptions(apis=(api,)))
            served, policy = await agent.deployment(adapter), core.runtime.background
            return [await converse(agent, served, policy, environment, task) for task in tests]

    def once(name: str, work: Callable[[], Any]) -> Any:
        return cache.once(name, lambda: asyncio.run(work()))

    passed = {"before": once(f"before-{len(tests)}", partial(score, "untaught", None))}
    practice = once("practice", practise)
    for arm in arms:
        adapter = practice["cycle"]["adapter"] if arm == "adapter" else None
        passed[arm] = once(f"{arm}-{len(tests)}", partial(score, "practised", adapter))
    if (served := "adapter" if practice["cycle"]["promoted"] else "memory") in passed:
        passed["served"] = passed[served]
    return practice, passed
