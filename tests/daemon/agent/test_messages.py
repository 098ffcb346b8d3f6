import pytest

from habitd.daemon.agent.messages import Message, exchanges

OVEN, LAMP = (Message(role="user", content=t) for t in ("turn on the oven", "turn off the lamp"))


@pytest.mark.parametrize("empty", ["", None, []])
def test_an_empty_reply_still_ends_a_turn(empty):
    found = exchanges([OVEN, Message(role="assistant", content=empty, tool_calls=[]), LAMP])
    assert [one.turn for one in found] == [(OVEN.text, ""), (LAMP.text, "")]


def test_messages_with_no_reply_between_are_one():
    assert [one.input for one in exchanges([OVEN, LAMP])] == [f"{OVEN.text}\n{LAMP.text}"]
