import os
from importlib.util import find_spec
from typing import get_args

import pytest

from habitd.daemon.environments.bfcl import Bfcl, BfclOptions, tasks
from habitd.daemon.outputs.tool import usable
from habitd.daemon.tools.sandbox import Sandbox
from habitd.environments import WON, Call, Setting
from habitd.store.errors import HabitError
from tests.support.driving import invented, practise

installed = pytest.mark.skipif(
    not find_spec("bfcl_eval") and not os.environ.get("CI"), reason=tasks.INSTALL
)


def call(tool, **arguments):
    return Call(tool=tool, arguments=arguments)


def services(folder, **options):
    return Sandbox.open(Setting(environment="bfcl", options=options), folder)


@pytest.fixture(scope="module")
def bfcl():
    return Bfcl(BfclOptions(apis=get_args(tasks.Api)))


async def passes(bfcl, task, made):
    """Whether each turn is won by the calls that are `made` in it."""
    verdicts = []
    for number, calls in enumerate(made):
        bfcl.enter(task, made[:number])
        for one in calls:
            await bfcl.step(one)
        verdicts.append(WON in await bfcl.check() or not task.turns[number].calls)
    return verdicts


@installed
async def test_every_tool_can_be_called_and_every_reference_passes(bfcl):
    tools = (await bfcl.describe()).tools
    assert (len(usable(tools)), len(bfcl.tasks)) == (128, 200)
    for task in bfcl.tasks.values():
        assert all(await passes(bfcl, task, [turn.calls for turn in task.turns])), task.id


@installed
async def test_its_verdicts_are_those_of_the_packages_own_executor(bfcl):
    checker = tasks.module("bfcl_eval.eval_checker.multi_turn_eval.multi_turn_checker")

    def source(calls):
        listed = (", ".join(f"{k}={v!r}" for k, v in one.arguments.items()) for one in calls)
        return [f"{one.tool}({text})" for one, text in zip(calls, listed, strict=True)]

    verdicts = []
    for number, task in enumerate([*bfcl.tasks.values()][::3]):
        *made, last = [turn.calls for turn in task.turns]
        made.append([last[1:], last[::-1], last * 2][number % 3])
        entry = {"id": task.id, "initial_config": task.states, "involved_classes": [*task.states]}
        theirs = [[source(calls)] for calls in made], [source(one.calls) for one in task.turns]
        verdicts.append(checker.multi_turn_checker(*theirs, entry, "", "test")["valid"])
        assert all(await passes(bfcl, task, made)) == verdicts[-1], task.id
    assert {*verdicts} == {True, False}


@installed
async def test_a_models_text_is_never_run_and_a_bad_call_only_fails(tmp_path):
    code = f"' + str(open({str(tmp_path / 'ran')!r}, 'w')) + '"
    async with services(tmp_path, apis=["GorillaFileSystem", "MathAPI"]) as sandbox:
        await sandbox.reset("multi_turn_base_15")
        assert code in (await sandbox.step(call("echo", content=code))).result
        assert (await sandbox.step(call("add", a=1, b=2))).result == '{"result": 3}'
        for bad in (
            call("_load_scenario", scenario={}),
            call("cat", **{f"file_name={code}": 1}),
            call("cat", file_name="absent"),
            call("power", base=9, exponent=10**12),
        ):
            assert (await sandbox.step(bad)).failed
    assert not (tmp_path / "ran").exists()


@installed
async def test_practice_finds_from_the_tools_alone_what_the_engine_needs(open_core):
    options = {"apis": ["VehicleControlAPI"], "without": ["multi_turn_base_50"]}
    practice = {"environment": "bfcl", "options": options, "quests": False, "tasks": 90}
    agent = {"max_steps": 5, "max_prompt_tokens": 4000, "write": False, "practice": practice}
    async with open_core(agents={"a": agent}) as core:
        assert (await practise(core)).tasks.ways == {"explored": 90}
        made = [core.reader.task("a", one["task"]) for one in (await invented(core)).values()]
    assert "multi_turn_base_50" not in {task.invention.world for task in made}
    solutions = {tuple(step.call.tool for step in task.steps) for task in made}
    assert ("lockDoors", "pressBrakePedal", "startEngine") in solutions


@installed
@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "apis: Field required"),
        ({"apis": ["WebSearchAPI"]}, "TradingBot"),
        ({"apis": ["MathAPI"], "without": ["multi_turn_bass_1"]}, "did you mean"),
    ],
)
async def test_bad_options_are_named(tmp_path, options, cause):
    with pytest.raises(HabitError, match=cause):
        async with services(tmp_path, **options):
            pass


async def test_without_the_package_it_says_how_to_install_it(tmp_path, monkeypatch):
    monkeypatch.setattr(tasks, "find_spec", lambda name: None)
    with pytest.raises(HabitError, match="not installed: pip install --no-deps bfcl-eval"):
        async with services(tmp_path, apis=["MathAPI"]):
            pass
