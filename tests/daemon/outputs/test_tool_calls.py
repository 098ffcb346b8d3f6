"""Answers of several calls: their grammar and score, and what rules and memory make of them."""

import json

import pytest
from llguidance import LLMatcher, LLTokenizer

from habitd.daemon.config.agent import AgentSpec
from habitd.daemon.outputs.base import Invalid
from habitd.daemon.outputs.metrics import metric_for
from habitd.daemon.outputs.text import TextFormat, TextOrCallFormat
from habitd.daemon.outputs.tool_calls import MOST_CALLS, ToolCallFormat
from habitd.daemon.rules import effects
from habitd.daemon.rules.reading.case import Case
from habitd.store.outputs import Output, Text
from habitd.store.rules import Argument, Choose
from tests.support.driving import add, ask, review, teach, train

ARGUMENTS = {"properties": {"name": {"type": "string"}, "level": {"type": "integer"}}}
TOOLS = [{"name": name, "parameters": ARGUMENTS} for name in ("on", "off", "dim")]
FORMAT = ToolCallFormat.of(TOOLS, "tools")


def call(tool, name, **more):
    return {"name": tool, "arguments": {"name": name, **more}}


FAN, HALL = call("off", "fan"), call("on", "hall light")
BOTH = Output.of([FAN, HALL])


def admits(format, text):
    grammar = LLMatcher.grammar_from_lark(f"start: answer\n{format.grammar(())}")
    matcher = LLMatcher(LLTokenizer("byte"), grammar, log_level=0)
    return matcher.consume_tokens([*text.encode()]) and matcher.is_accepting()


@pytest.mark.parametrize(
    "format", [FORMAT, TextOrCallFormat(FORMAT), *TextOrCallFormat(FORMAT).abridged()]
)
def test_calls_are_written_as_the_grammar_admits_them_up_to_a_bound(format):
    odd = call("on", 'a}\nCALL off {"name": "b"}\u2028')
    for calls in (FAN, [FAN, odd], [HALL] * MOST_CALLS):
        text = format.write(answer := Output.of(calls))
        assert admits(format, text) and format.check(format.read(text)) == answer
    assert not admits(format, f"{text}\n{format.write(Output.of(FAN))}")
    with pytest.raises(Invalid, match=f"may have {MOST_CALLS}"):
        format.check(Output.of([HALL] * (MOST_CALLS + 1)))


@pytest.mark.parametrize(
    ("given", "fault"),
    [
        ([FAN, call("of", "x")], 'call 2: unknown tool "of"'),
        ([FAN, "on"], 'it must be .* not "on"'),
        ([], r"it must be .* not \[\]"),
        ("fan off", "it must be"),
    ],
)
def test_a_bad_call_among_several_is_named(given, fault):
    with pytest.raises(Invalid, match=fault):
        FORMAT.check(FORMAT.as_meant(Output.of(given)))


def test_a_list_of_one_and_the_models_own_lines_are_understood():
    assert FORMAT.as_meant(Output.of([FAN])) == Output.of(FAN)
    assert FORMAT.as_meant(Text(FORMAT.write(BOTH))) == BOTH


@pytest.mark.parametrize(
    ("output", "exact", "f1"),
    [
        ([HALL, FAN], 1, 1),
        (HALL, 0, 2 / 3),
        ([HALL, FAN, FAN], 0, 0.8),
        ([call("on", "fan"), call("off", "hall light")], 0, 0.5),
        (call("dim", "fan"), 0, 0),
    ],
)
def test_the_order_of_calls_does_not_count(output, exact, f1):
    def score(**spec):
        return metric_for(AgentSpec(**spec))(Output.of(output), BOTH)

    assert score(output="text", metric="exact") == exact
    assert score(output="text") == pytest.approx(f1)
    assert score(output="json", metric="exact") == 0


def test_a_rule_acts_on_each_call_and_drops_none():
    def after(effect):
        return effects.applied([effect], "", BOTH, FORMAT)

    lit = call("on", "hall light", level=5)
    assert after(Argument(name="level", value=5, tool="on")) == Output.of([FAN, lit])
    assert after(Argument(name="level", value=5, tool="home__on")) == Output.of([FAN, lit])
    assert after(Choose(name="on")) == BOTH
    assert after(instead := Choose(name="dim", instead_of="on")) is None
    assert effects.tools_needed([instead], FORMAT, BOTH) == ["dim", "off"]


def test_a_comment_is_read_by_the_one_call_that_was_corrected():
    dimmed = call("dim", "hall light")
    case = Case(format=FORMAT, wrong=BOTH, expected=Output.of([FAN, dimmed])).of_one_call()
    assert (case.wrong.value, case.expected.value) == (HALL, dimmed)
    assert Case(format=FORMAT, wrong=Output.of(FAN), expected=BOTH).of_one_call().expected is None


@pytest.fixture
async def home(open_core, tmp_path):
    (tools := tmp_path / "tools.json").write_text(json.dumps(TOOLS))
    agent = {"output": "tool_call", "tools": tools, "check_scope": False, "encoder": False}
    async with open_core(agents={"a": agent}) as core:
        yield core


async def test_a_learnt_tool_fills_each_call_in_the_order_of_the_input(home, models):
    await teach(home, {"stop fan, start hall light": BOTH.value, "start tv": call("on", "tv")})
    await review(home)
    answer = await ask(home, "stop tv, start hall light")
    assert (answer["output"], answer["route"]) == ([call("off", "tv"), HALL], "tool")


async def test_a_rule_that_replaces_one_tool_leaves_the_other_calls(home, models):
    models.policy.script = lambda _: [next(said)]
    ruled = Output.of([FAN, call("dim", "hall light")])
    said = map(FORMAT.write, (BOTH, ruled))
    when = [{"kind": "words", "any": ["night"]}]
    await add(
        home, json.dumps({"when": when, "then": Choose(name="dim", instead_of="on").model_dump()})
    )
    assert (await ask(home, "night: fan off, hall light on"))["output"] == ruled.value
    assert '"on {"' not in models.policy.requests[-1].grammar


async def test_a_cycle_trains_on_them_and_tests_with_them(home, models):
    models.teaches = FORMAT.write(Output.of([HALL, FAN]))
    await teach(home, {f"evening {number}": BOTH.value for number in range(60)})
    await train(home)
    assert {one.memory.answer for one in models.jobs[0].examples} == {BOTH}
    assert (await ask(home, "evening again"))["output"] == [HALL, FAN]


@pytest.mark.parametrize("value", [call("Ann Lee", "x"), [FAN] * (MOST_CALLS + 1)])
def test_a_text_that_only_looks_like_calls_stays_a_text(value):
    format, text = TextFormat(), Text(json.dumps(value))
    assert format.check(format.as_meant(text)) == text
