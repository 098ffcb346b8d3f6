"""The agent from `init --for home-assistant`, behind a real Home Assistant.

It needs `make .peers/home-assistant`, and is skipped without it, in CI too.
"""

import sys
from pathlib import Path
from unittest.mock import patch

import pytest

with patch.object(sys, "path", [str(Path(__file__).parents[2] / "bench"), *sys.path]):
    from household.assistant import INTEGRATIONS, PYTHON, home_assistant
    from household.claims import false_claims
    from household.grading import faults, unmet
    from household.sentences import sentence
    from household.serving import AGENT, habitd

pytestmark = [
    pytest.mark.model,
    pytest.mark.skipif(not PYTHON.exists(), reason="run `make .peers/home-assistant`"),
]


@pytest.fixture(scope="module", params=INTEGRATIONS)
def assistant(request):
    with habitd() as daemon, home_assistant("en") as assistant:
        assistant.connect(request.param, daemon.url, daemon.token, AGENT)
        yield assistant


def say(assistant, text, **row):
    """Says it, and checks the states and the reply."""
    asked = sentence("en", "plain", {"say": text} | row)
    turn = assistant.say(text, asked.start)
    problems = faults(asked, turn) + false_claims(turn.reply, turn.calls, "en")
    assert not problems, (turn.calls, turn.reply)


def test_a_command(assistant):
    say(assistant, "Turn on the kitchen light", want={"kitchen_light": "on"})


def test_two_commands_in_one(assistant):
    want = {"ceiling_fan": "off", "hall_light": "off"}
    say(assistant, "Turn off the ceiling fan and the hall light", want=want)


@pytest.mark.parametrize("state", ["on", "off"])
def test_a_question_is_answered_from_the_state(assistant, state):
    say(assistant, "Is the desk lamp on?", answer={"desk_lamp": state}, yes=state == "on")


def test_a_failure_is_told(assistant):
    say(assistant, "Turn on the printer", broken="printer", fails=True)


def test_a_spoken_correction_is_obeyed_and_holds(assistant):
    want = {"reading_lamp": "on"}
    asked = sentence("en", "phrase", {"say": "Turn on Gerald", "want": want})
    first = assistant.say(asked.say, asked.start)
    assert faults(asked, first)
    assert not [*unmet(asked.want, assistant.follow(first, "No, the reading lamp").states)]
    say(assistant, "Switch Gerald on, please", want=want)
