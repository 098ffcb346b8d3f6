"""From results to what is said."""

import json

import pytest

from habitd.daemon.home.dialogue import Dialogue
from habitd.daemon.home.replies import reply
from habitd.store.outputs import Calls
from habitd.store.records import Step
from tests.support.house import brief, failure, house, result


def played(sentence, run=result):
    """The calls of all rounds, and the reply."""
    decision, steps = Dialogue(house(), ("en", "de")).decide(sentence), []
    while isinstance(answer := reply(decision, house(), steps), Calls):
        steps += [Step(call=call, result=run(call)) for call in answer.calls]
    return brief([step.call for step in steps]), answer.text


@pytest.mark.parametrize(
    ("sentence", "spoken"),
    [
        ("turn off the fan and the hall light", "Turned off Fan and Hall Light."),
        ("lock the side door", "Locking Side Door."),
        ("wind down", "Started wind down."),
        ("add {names} to the list", "Added {names} to Groceries."),
        ("turn on the fan and the sauna", "Turned on Fan. Sorry, I don't know “sauna”."),
        ("is the kitchen light off", "Kitchen Light is on, at 60 percent."),
        ("is the kettle on", "Kettle is unavailable."),
        ("is the window open", "Study Window is open."),
        ("which lights are on", "Kitchen Light is on, at 60 percent."),
        ("how humid is the cellar", "Cellar Humidity is 71 %."),
        ("how loud is the TV", "TV is playing, at volume 35 percent."),
        ("what is the thermostat set to", "Study Thermostat is set to 20 °."),
        ("what's on the list", "Groceries has Oats."),
        ("what time is it", "It is 14:07."),
        ("Welcher Tag ist heute?", "Heute ist Donnerstag, der 5. März 2026."),
        ("Ist das Küchenrollo offen?", "Küchenrollo ist geschlossen."),
    ],
)
def test_the_reply_comes_from_the_results(sentence, spoken):
    assert played(sentence)[1] == spoken


@pytest.mark.parametrize(
    ("sentence", "calls"),
    [
        ("dim the kitchen lights", "GetLiveContext Kitchen light; LightSet Kitchen Light 35"),
        ("toggle the fan", "GetLiveContext Fan; TurnOff Fan"),
        (
            "turn the heating up by two degrees",
            "GetLiveContext Study Thermostat; ClimateSetTemperature Study Thermostat 22",
        ),
    ],
)
def test_a_relative_change_starts_from_the_live_state(sentence, calls):
    assert played(sentence)[0] == calls


def test_a_floor_is_tried_under_its_other_names():
    calls, spoken = played("upstairs lights off")
    assert calls == "TurnOff Upstairs light; TurnOff First Floor light"
    assert spoken == "Turned off Bedroom Lamp."
    assert played("downstairs lights off")[1] == "That failed: The floor does not exist."


def test_a_failure_is_told_with_its_reason():
    def broken(call):
        return result(call, broken=["Reading Lamp"])

    failed = "That failed for Reading Lamp: the device reported an error."
    assert played("turn on the fan and the reading lamp", broken)[1] == f"Turned on Fan. {failed}"
    partly = played("bedroom lights on", broken)[1]
    assert partly.startswith("Turned on Bedroom Lamp. That failed for Reading Lamp")
    assert "It is jammed" in played("lock the door", lambda _: failure("Error", "It is jammed"))[1]


@pytest.mark.parametrize(
    "text",
    ["", "ok?", "[]", "{}", '{"data": 7, "error": true}', '{"success": false}', '{"error": "no"}'],
)
@pytest.mark.parametrize("sentence", ["turn on the fan", "is the fan on", "what time is it"])
def test_a_result_that_says_nothing_is_no_success_and_no_state(sentence, text):
    assert played(sentence, lambda _: text)[1].startswith(
        ("That failed", "Home Assistant answered")
    )


def test_a_success_that_names_no_device_is_none():
    empty = {"response_type": "action_done", "data": {"success": [], "failed": []}}
    assert "Locking" not in played("lock the side door", lambda _: json.dumps(empty))[1]


def test_results_without_the_wrapper_of_2026_are_read():
    def unwrapped(call):
        return json.dumps({"success": True} | json.loads(result(call))["data"])

    assert played("turn on the fan", unwrapped)[1] == "Turned on Fan."
    assert played("is the side door locked", unwrapped)[1] == "Side Door is locked."
