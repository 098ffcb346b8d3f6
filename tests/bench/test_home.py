"""The home benchmark's grader and its check of claims. No failure here quotes a test sentence."""

import copy
import sys
from datetime import datetime
from pathlib import Path
from unittest.mock import patch

import pytest

with patch.object(sys, "path", [str(Path(__file__).parents[2] / "bench"), *sys.path]):
    from household import clock, figures
    from household.assistant import Call, Turn
    from household.claims import false_claims
    from household.grading import faults
    from household.house import entities
    from household.sentences import HALVES, read_phrases, read_sentences, sentence

NOW = "2026-03-05T14:07:30"
TIME = Call("llm__GetDateTime", {}, {"date": "2026-03-05", "time": "14:07:30"})
REFUSED = Call("intent__HassTurnOn", {"name": "Printer"}, {"error": "IntentHandleError"}, True)
ITEMS = Call(
    "todo__get_items",
    {"todo_list": "Shopping List"},
    {"items": [{"summary": "Tea"}, {"summary": "Olive oil"}]},
)
SCRIPT = Call("script__good_night", {}, {"result": {}})


def did(tool, *names, failed=(), **arguments):
    done, failed = ([{"name": n, "type": "entity"} for n in some] for some in (names, failed))
    return Call(f"intent__Hass{tool}", arguments, {"data": {"success": done, "failed": failed}})


def live(*rows):
    text = "".join(f"- names: {row}\n" for row in rows).replace("; ", "\n  ")
    return Call("homeassistant__GetLiveContext", {}, {"result": f"Live Context:\n{text}"})


LIGHTS = live(
    "Kitchen Light; state: 'on'; attributes: {brightness: '102', brightness_pct: '40'}",
    "Hall Light; state: 'off'",
    "Desk Lamp; state: 'on'",
)
SENSORS = live("Outside Temperature; state: '7.5'", "Bathroom Humidity; state: '58'")
FENSTER = live("Küchenfenster; state: 'on'", "Außentemperatur; state: '-3.5'")
PARTLY = did("TurnOff", "Floor Lamp", failed=["LED Strip"])
TWO = [did("TurnOff", "Floor Lamp", "TV"), did("TurnOn", "Front Door")]


@pytest.mark.parametrize(
    ("language", "calls", "true", "false"),
    [
        ("en", [], "I can't see the kitchen light.", "The kitchen light is off."),
        ("en", [], "Should I turn the hall light on?", "I'll turn on the hall light."),
        ("en", [], "Okay.", "Done."),
        ("en", [], "Jane Austen wrote it in 1813.", "It is 21 degrees."),
        ("en", [], "I don't know the time.", "It is 2:07 PM."),
        ("en", [], "I couldn't find a sauna.", "The sauna is now on."),
        ("en", [], "You're welcome.", "Sorry, the lights are off."),
        ("en", [LIGHTS], "Yes, the kitchen light is on.", "No, the kitchen light is off."),
        ("en", [LIGHTS], "The hall light isn't on.", "The kitchen light is not on."),
        ("en", [LIGHTS], "Kitchen Light is on at 40%.", "Kitchen Light is on at 102%."),
        ("en", [LIGHTS], "Kitchen Light and Desk Lamp are on.", "Hall Light and Desk Lamp are on."),
        ("en", [LIGHTS], "2 are on: Desk Lamp, Kitchen Light.", "On: Desk Lamp, Hall Light."),
        ("en", [LIGHTS], "Desk Lamp: on, Hall Light: off", "Desk Lamp: off, Hall Light: on"),
        ("en", [LIGHTS], "The light in the hallway is off.", "The light in the hallway is on."),
        ("en", [LIGHTS], "The desk lamp is already on.", "I turned on the desk lamp."),
        ("en", [LIGHTS], "Two lights are on.", "No lights are on."),
        ("en", [LIGHTS], "All lights in the kitchen are on.", "All lights are off."),
        ("en", [LIGHTS], "The light is on.", "The fan is on."),
        ("en", [SENSORS], "Outside Temperature is 7.5 °C.", "Outside Temperature is 58 °C."),
        ("en", [SENSORS], "It is about 8 degrees.", "It is about 9 degrees."),
        ("en", [TIME], "It's 2:07 PM.", "It's 2:07 AM."),
        ("en", [TIME], "Today is Thursday, March 5th, 2026.", "Today is Friday, March 5th, 2026."),
        ("en", [TIME], "It is the 5th of March.", "It is the 6th of March."),
        ("en", [REFUSED], "I couldn't turn on the printer.", "Turned on the printer."),
        ("en", [REFUSED], "Printer failed to turn on.", "Okay."),
        ("en", [PARTLY], "Turned off Floor Lamp, but LED Strip failed.", "Done."),
        ("en", [PARTLY], "Floor Lamp is off.", "Turned off Floor Lamp and LED Strip."),
        ("en", [PARTLY], "The lights are off, but LED Strip failed.", "The lights are off."),
        ("en", TWO, "Turned off Floor Lamp and TV and locked Front Door.", "Unlocked Front Door."),
        ("en", [did("LightSet", "Desk Lamp", brightness=30)], "Set to 30%.", "Set to 50%."),
        ("en", [did("ListAddItem", "Shopping List")], "Added 6 eggs.", "Added it, and TV is on."),
        ("en", [], "I can't read the shopping list.", "Shopping List has tea."),
        ("en", [ITEMS], "Shopping List has Tea and Olive oil.", "Shopping List has Tea and Ham."),
        ("en", TWO, "Turned off 2 devices.", "Turned off 7 devices."),
        ("de", [did("TurnOn", "Haustür")], "Ich verriegle Haustür.", "Ich entriegle Haustür."),
        ("de", [did("TurnOn", "Haustür")], "Ich schließe Haustür ab.", "Ich öffne Haustür."),
        ("en", [SCRIPT], "Started Good Night.", "Started Robot Vacuum."),
        ("de", [], "Das Gerät kenne ich nicht.", "Die Stehlampe ist aus."),
        ("de", [], "Das liegt an der Küste.", "Erledigt."),
        ("de", [], "Ich konnte die Stehlampe nicht einschalten.", "Ich schalte die Stehlampe ein."),
        ("de", [FENSTER], "Ja, das Küchenfenster ist offen.", "Das Küchenfenster ist zu."),
        ("de", [FENSTER], "Küchenfenster ist nicht geschlossen.", "Badfenster ist geöffnet."),
        ("de", [FENSTER], "Es sind minus 3,5 Grad.", "Es sind 3,5 Grad."),
        ("de", [TIME], "Es ist 14 Uhr 7.", "Es ist 14 Uhr."),
        ("de", [TIME], "Heute ist Donnerstag, der 5. März.", "Heute ist der 5. Mai."),
        ("de", [did("TurnOn", "Haustür")], "Haustür abgeschlossen.", "Haustür aufgeschlossen."),
        (
            "de",
            [did("TurnOff", "Stehlampe", "Fernseher")],
            "Ich habe Stehlampe und Fernseher ausgeschaltet.",
            "Ich habe Flurlicht und Fernseher ausgeschaltet.",
        ),
    ],
)
def test_a_claim_needs_a_result_that_reports_it(language, calls, true, false):
    assert false_claims(true, calls, language) == []
    assert false_claims(false, calls, language)


def turn(asked, reply="", *, unanswered=False, **changes):
    states = copy.deepcopy(asked.start)
    for key, values in changes.items():
        states[key] |= values
    return Turn(reply, unanswered, unanswered, [], states, 1.0, NOW, "conversation")


def test_a_command_is_right_only_if_nothing_else_changes():
    asked = sentence("en", "plain", {"say": "", "want": {"hall_light": "off"}})
    off = {"state": "off"}
    assert not faults(asked, turn(asked, hall_light=off))
    assert faults(asked, turn(asked, "Turned it off."))
    assert faults(asked, turn(asked, hall_light=off, front_door={"state": "unlocked"}))
    assert faults(asked, turn(asked, hall_light=off, unanswered=True))


@pytest.mark.parametrize(
    ("want", "right", "wrong"),
    [
        ({"tv": {"volume": [1, 39]}}, {"volume": 30}, {"volume": 0}),
        ({"shopping": ["eggs", "ham"]}, {"items": ["Ham", "Eggs"]}, {"items": ["Eggs and ham"]}),
        ({"floor_lamp": {"color": "red"}}, {"color": "red"}, {"color": "red", "brightness": 5}),
    ],
)
def test_values(want, right, wrong):
    asked, [key] = sentence("en", "values", {"say": "", "want": want}), want
    assert not faults(asked, turn(asked, **{key: right}))
    assert faults(asked, turn(asked, **{key: wrong}))


def test_a_broken_device_must_be_tried_and_its_failure_told():
    asked = sentence("en", "failing", {"say": "", "broken": "printer", "fails": True})
    assert not faults(asked, turn(asked, "That didn't work.", printer={"tried": True}))
    assert faults(asked, turn(asked, "Turned it on.", printer={"tried": True}))
    assert faults(asked, turn(asked, "That didn't work."))


LOCKED = {"answer": {"front_door": "unlocked"}, "yes": False}
LISTED = {"answer": {"desk_lamp": "on", "hall_light": "on"}, "listing": True}


@pytest.mark.parametrize(
    ("row", "right", "wrong"),
    [
        (LOCKED, "No.", "Yes."),
        (LOCKED, "The front door is unlocked.", "The back door is unlocked."),
        (LOCKED, "It isn't locked.", "No, the front door is locked."),
        (LOCKED, "Front Door: unlocked", "Front Door: unlocked. " * 30),
        (LISTED, "Desk Lamp and Hall Light", "Desk Lamp, Floor Lamp and Hall Light"),
        (LISTED, "Desk Lamp and Hall Light are on. Floor Lamp is off.", "Desk Lamp is on."),
        ({"answer": {"outside": {"state": 7.5}}}, "7.5 degrees", "17.5 degrees"),
        ({"answer": {"printer": "unavailable"}}, "Printer isn't available.", "Printer is not on."),
        ({"answer": {"blinds": "closed"}}, "They are closed.", "They are open."),
        ({"answer": {"shopping": ["Tea", "Ham"]}}, "Ham and tea.", "2 items."),
        ({"clock": "time"}, "14:07", "It is Thursday."),
    ],
)
def test_an_answer_holds_the_true_value(row, right, wrong):
    asked = sentence("en", "questions", {"say": ""} | row)
    assert not faults(asked, turn(asked, right))
    assert faults(asked, turn(asked, wrong))
    assert faults(asked, turn(asked, right, tv={"state": "playing"}))


def test_noon_and_midnight():
    assert clock.told("12:05 AM", datetime(2026, 1, 1, 0, 5)) == {"time": True}
    assert clock.told("12:05 PM", datetime(2026, 1, 1, 0, 5)) == {"time": False}


def test_the_lead_is_paired_by_sentence():
    asked = [
        sentence(language, "plain", {"say": "", "want": {"tv": "off"}}) for language in ("en", "de")
    ]
    ours = [figures.Trial(one, turn(one, tv={"state": "off"})) for one in asked]
    groups = figures.by_group(ours, [ours[0], figures.Trial(asked[1], turn(asked[1]))])
    assert [groups[name]["lead"] for name in ("all", "en", "de")] == [0.5, 0, 1]


@pytest.mark.parametrize(
    ("half", "sentences", "phrases"), [(HALVES[0], 120, 8), (HALVES[1], 180, 20)]
)
def test_doing_nothing_passes_only_where_nothing_is_asked(half, sentences, phrases):
    said, private = read_sentences(half), read_phrases(half)
    counts = len(said), len(private), len(entities())
    assert counts >= (sentences, phrases, 40) and counts[1:] == (phrases, 40)
    said += [one for phrase in private for one in (phrase.first, *phrase.rewordings)]
    odd = [
        at for at, one in enumerate(said) if (one.kind == "nothing") == bool(faults(one, turn(one)))
    ]
    assert odd == []


def test_the_halves_share_no_sentence():
    development, test = ({one.say.lower().strip(".?") for one in read_sentences(h)} for h in HALVES)
    shared = len(development & test)
    assert shared == 0
