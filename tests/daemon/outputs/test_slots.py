import json

import pytest

from habitd.daemon.outputs.slots import Precedent, completed, requoted
from tests.support.driving import ask, grade, teach

BY_TRAIN = Precedent("go to Bath by train", {"to": "Bath", "by": "train"})


@pytest.mark.parametrize(
    ("written", "repaired"),
    [
        ("Milton Keyns", "Milton Keynes"),
        (" Keynes", "Keynes"),
        ("milton keynes", "milton keynes"),
        ("Edinburgh", "Edinburgh"),
        ("", ""),
        (7, 7),
    ],
)
def test_a_near_miss_becomes_the_words_of_the_input(written, repaired):
    assert requoted("go to Milton Keynes, now", {"to": written}, [BY_TRAIN]) == {"to": repaired}


@pytest.mark.parametrize("precedents", [[], [BY_TRAIN, Precedent("to the pubs", {"to": "pub"})]])
def test_an_argument_is_left_alone_unless_it_is_always_quoted(precedents):
    assert requoted("go to the shops", {"to": "shop"}, precedents) == {"to": "shop"}


def test_a_phrase_is_added_if_most_precedents_with_it_used_it():
    unused = Precedent("train me", {})
    assert completed("a train to Ely", {"to": "Ely"}, [BY_TRAIN]) == {"to": "Ely", "by": "train"}
    assert completed("a train to Ely", {}, [BY_TRAIN, unused]) == {}


@pytest.mark.parametrize(
    ("input", "arguments"),
    [
        ("go training", {}),
        ("a bus, no train", {"by": "bus"}),
        ("train depot", {"to": "train depot"}),
    ],
)
def test_nothing_is_overwritten_used_twice_or_cut_from_a_word(input, arguments):
    assert completed(input, arguments, [BY_TRAIN]) == arguments


async def test_a_served_call_is_repaired_unless_feedback_rejected_that(open_core, models, tmp_path):
    tool = {"name": "go", "parameters": {"properties": {"to": {}, "by": {}}}}
    (tmp_path / "tools.json").write_text(json.dumps([tool]))
    models.policy.says = ['go {"to": "Leds"}']
    agent = {"output": "tool_call", "tools": tmp_path / "tools.json"}
    async with open_core(agents={"a": agent}) as core:
        await teach(core, {BY_TRAIN.input: {"name": "go", "arguments": BY_TRAIN.arguments}})
        first = await ask(core, "a train to Leeds")
        assert first["output"]["arguments"] == {"to": "Leeds", "by": "train"}
        await grade(core, first["id"], reward=0)
        assert (await ask(core, "a train to Leeds"))["output"]["arguments"] == {"to": "Leds"}
