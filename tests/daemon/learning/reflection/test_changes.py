import json

import pytest

from habitd.daemon.learning.knowledge.alignment import find_change
from habitd.daemon.learning.reflection.changes import changes, worded
from habitd.store.outputs import Output
from tests.support.driving import ask, grade, memories, review


def call(tool, **arguments):
    return {"name": tool, "arguments": arguments}


@pytest.mark.parametrize(
    ("wrong", "right", "text"),
    [
        (call("on", n=1), call("on", n=2), "2 as n"),
        (call("on", n=1), call("on"), "no n"),
        (call("on", n="..."), call("on", n="...", area="..."), "a value for area"),
        (call("on", n=1), call("off", n=1, area="..."), "a call to off with 1 as n"),
        ("Which one?", call("on", n=1, m=2), "a call to on with 1 as n and 2 as m"),
        (call("on", n=1), [call("on", n=2), call("on", n=1)], "another call to on with 2 as n"),
        ([call("on"), call("off")], call("off"), "no call to on"),
        ([call("on"), call("off")], [call("off"), call("on")], ""),
        ({"a": {"b": 1, "c": [1]}}, {"a": {"b": 1, "c": [1, 2]}}, "[1, 2] as a.c"),
        ({"a": 1}, {"a": True}, "true as a"),
        ({"a": 1}, {"a": {"b": None}}, "null as a.b"),
        ('{"a": "x", "b": 1}', '{"a": "y }", "b": 1}', '"y }" as a'),
        ([1], [1, 2], "[1, 2]"),
        ({}, {"a": "short", "b": "long " * 20}, '"short" as a'),
    ],
)
def test_a_change_is_worded_from_whole_values(wrong, right, text):
    found = changes(Output.of(wrong), Output.of(right))
    assert worded(found, 16) == text
    assert all(one.is_in(Output.of(right)) for one in found)


async def test_a_corrected_call_gives_a_whole_tip(core, models):
    models.policy.says = ['CALL on {"name": "lamp"}']
    models.policy.decides["write"] = lambda _: "the lamp"
    right = call("on", name="reading lamp", area="bedroom")
    await grade(core, (await ask(core, "the lamp"))["id"], expected=json.dumps(right))
    await review(core)
    [tip] = await memories(core, "tip")
    assert tip["text"] == 'For "the lamp", write "reading lamp" as name and "bedroom" as area.'


def test_a_knowledge_round_finds_the_value_that_words_predict():
    others = [("quick tea", call("brew", fast=True)), ("tea", call("brew", cups=2))]
    mistake = find_change(
        ("quick coffee", Output.of(call("brew", cups=2, fast=True))),
        Output.of(call("brew", fast=False)),
        [],
        [(input, Output.of(answer)) for input, answer in others],
    )
    assert (mistake.part, mistake.instead, mistake.phrases) == ("true as fast", "false", ["quick"])
