"""From sentences to calls."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from habitd.daemon.home import templates
from habitd.daemon.home.dialogue import Dialogue
from habitd.daemon.home.house import ON, Entity, House
from habitd.daemon.home.phrases import Taught
from habitd.daemon.home.replies import reply
from habitd.daemon.home.vocabulary import vocabulary
from habitd.daemon.outputs.text import TextFormat
from habitd.store.outputs import Calls
from tests.support.house import brief, house, system, tools


def talk(*messages, lessons=(), languages=("en", "de"), home=None):
    """The last answer, and its decision."""
    home, earlier = home or house(), []
    for text in messages:
        decision = Dialogue(home, languages, lessons).decide(text, earlier)
        earlier.append((text, TextFormat().write(answer := reply(decision, home))))
    return answer, decision


def said(*messages, **options):
    answer, _ = talk(*messages, **options)
    return brief(answer.calls) if isinstance(answer, Calls) else answer.text


def taught(sentence, correction):
    answer, decision = talk(sentence, correction)
    assert decision.corrects == 1
    return [Taught("m1", sentence, answer.calls)]


@pytest.mark.parametrize(
    ("sentence", "calls"),
    [
        ("Turn on the kitchen light.", "TurnOn Kitchen Light"),
        ("could you switch the kitchen lights off for me", "TurnOff Kitchen light"),
        ("Turn off the fan and the hall light", "TurnOff Fan; TurnOff Hall Light"),
        ("turn off the fan turn on the kettle", "TurnOff Fan; TurnOn Kettle"),
        ("did someone close the study blind", "GetLiveContext Study Blind"),
        ("kettle on, TV off", "TurnOn Kettle; TurnOff TV"),
        ("turn on the fan in the bathroom", "TurnOn Shower Fan"),
        ("turn on the light in the entrance", "TurnOn Hall Light"),
        ("turn on the pendants", "TurnOn Island Pendants"),
        ("turn on the reading lamb", "TurnOn Reading Lamp"),
        ("turn off the whole light", "TurnOff Hall Light"),
        ("all lights off", "TurnOff light"),
        ("turn off the bedroom lights but not the reading lamp", "TurnOff Bedroom Lamp"),
        ("turn off all the bedroom lights but the reading lamp", "TurnOff Bedroom Lamp"),
        ("set a pasta timer for an hour and a half", "StartTimer 1 30 pasta"),
        ("turn off everything in the hall", "TurnOff Hall Light"),
        ("turn off the upstairs lights", "TurnOff Upstairs light"),
        ("turn on the hall light, no wait, the kettle", "TurnOn Kettle"),
        ("dim the hall light to twenty five percent", "LightSet Hall Light 25"),
        ("turn on the hall light and make it red", "TurnOn Hall Light; LightSet Hall Light red"),
        ("set the study to twenty one and a half", "ClimateSetTemperature Study Thermostat 21.5"),
        ("close the study blind halfway", "SetPosition Study Blind 50"),
        ("the telly is too loud", "SetVolumeRelative TV down"),
        ("it's dark in the hall", "TurnOn Hall Light"),
        ("I don't need the kettle any more", "TurnOff Kettle"),
        ("unlock the door", "TurnOff Side Door"),
        ("send the robot home", "VacuumReturnToBase Robot"),
        ("wind down", "wind_down"),
        ("put lamp oil on the list", "ListAddItem Groceries lamp oil"),
        ("set a timer for ten minutes", "StartTimer 10"),
        ("did I leave the kettle on", "GetLiveContext Kettle"),
        ("what time is it", "GetDateTime"),
        ("Mach das Licht im Gästezimmer an", "TurnOn Gästezimmerlampe"),
        ("schalte die Gaestezimmer Leuchte aus", "TurnOff Gästezimmerlampe"),
        ("Küchenrollo runter", "TurnOff Küchenrollo"),
        ("mach das Küchenrollo auf", "TurnOn Küchenrollo"),
        ("stell das Küchenrollo auf dreißig Prozent", "SetPosition Küchenrollo 30"),
        ("Halt den Fernseher an", "MediaPause TV"),
        ("Mach den Fernseher und die Gästezimmerlampe aus", "TurnOff TV; TurnOff Gästezimmerlampe"),
    ],
)  # fmt: skip
def test_a_command_gives_its_calls(sentence, calls):
    assert said(sentence) == calls


@pytest.mark.parametrize(
    "sentence",
    [
        "don't turn off the kitchen light",
        "leave the fan on",
        "I turned on the kettle",
        "the side door is open",
        "remind me to lock the side door",
        "how do I open the side door",
        "turn off the TV at 7",
        "turn on the kettle when I get home",
        "turn on the kettle, actually no",
        "turn on the pool light",
        "turn on the lights in the attic",
        "turn off the lights except the aquarium",
        "unlock the shed door",
        "turn off the side door",
        "open the hall",
        "unlock the hall",
        "someone is trying to open the side door",
        "Tom forgot to unlock the side door",
        "stop unlocking the side door",
        "side door open",
        "I heard someone open the side door",
        "unlock the side door, actually no don't",
        "turn on the light by the study blind",
        "mach das Küchenrollo um 7 auf",
        "what is the speed of light",
        "what time is it in Lima",
        "Mach den Fernseher nicht aus",
        "turn on the kettle " * 30,
        "",
    ],
)
def test_what_is_no_command_for_now_makes_no_call(sentence):
    assert not isinstance(talk(sentence)[0], Calls)


def test_it_asks_where_several_fit_and_takes_the_answer():
    assert said("turn on the lights") == "In which room?"
    assert said("turn on the lights", "the kitchen") == "TurnOn Kitchen light"
    assert said("turn on the lights", home=house("Kitchen")) == "TurnOn Kitchen light"
    both = ("kettle off and close the covers", "the one in the study")
    assert said(both[0]) == "Which one: Study Blind or Küchenrollo?"
    assert said(*both) == "TurnOff Kettle; TurnOff Study Blind"
    assert not talk(*both)[1].corrects


def test_a_message_may_lean_on_the_turn_before():
    assert said("is the side door locked", "unlock it") == "TurnOff Side Door"
    assert said("turn on the fan", "and the kettle too") == "TurnOn Kettle"
    assert said("turn it off") == "Which device?"


@pytest.mark.parametrize(
    ("messages", "back"),
    [
        (["turn on the lamp", "No, the reading lamp"], 1),
        (["turn on Gerty", "the reading lamp"], 1),
        (["turn on Gerty", "Gerty is the reading lamp"], 1),
        (["story time", "when I say that, turn on the reading lamp"], 1),
        (["turn on Gerty", "I meant the kettle", "no, the reading lamp"], 2),
        (["turn on the kitchen light", "no, the reading lamp"], 0),  # a slip of the tongue
        (["turn on the kitchen light", "no", "the reading lamp"], 0),
        (["who is Gerty", "no, turn on the reading lamp"], 0),
        (["turn on Gerty", "turn on the reading lamp"], 0),
    ],
)
def test_a_correction_is_carried_out_and_names_the_turn_that_it_teaches(messages, back):
    answer, decision = talk(*messages)
    assert (brief(answer.calls), decision.corrects) == ("TurnOn Reading Lamp", back)


def test_a_nickname_holds_for_any_action_and_leaves_other_names_alone():
    lessons = taught("turn on old Gerty", "no, the reading lamp")
    assert said("Gerty off please", lessons=lessons) == "TurnOff Reading Lamp"
    assert said("mach old Gerty aus", lessons=lessons) == "TurnOff Reading Lamp"
    assert talk("dim Gerty to 20", lessons=lessons)[1].memories == ("m1",)
    lessons = taught("turn on the lamp", "no, the reading lamp")
    assert said("lamp off", lessons=lessons) == "TurnOff Reading Lamp"
    assert said("turn on the bedroom lamp", lessons=lessons) == "TurnOn Bedroom Lamp"
    assert said("turn on the lamp in the hall", lessons=lessons) == "TurnOn Hall Light"


def test_a_routine_holds_for_its_rewordings_only():
    lessons = taught("good morning", "no, I meant turn on the kettle and the TV")
    for sentence in ("morning!", "well, good morning house"):
        assert said(sentence, lessons=lessons) == "TurnOn Kettle; TurnOn TV"
    for sentence in ("turn on the fan in the morning", "the morning was cold", "not this morning"):
        assert not isinstance(talk(sentence, lessons=lessons)[0], Calls)


def test_a_door_opens_for_a_loose_rewording_only_after_a_yes():
    lessons = taught("open sesame seed", "no, unlock the side door")
    lessons = [Taught("m1", "sesame seed", lessons[0].calls)]
    assert said("sesame", lessons=lessons) == "Do you mean “sesame seed”?"
    assert said("sesame", "yes", lessons=lessons) == "TurnOff Side Door"
    assert said("sesame", "no", lessons=lessons) == "All right."


def test_a_routine_of_common_words_needs_them_all():
    lessons = taught("I'm home", "no, turn on the hall light")
    assert said("we're back home", lessons=lessons) == "TurnOn Hall Light"
    assert not isinstance(talk("I'm tired", lessons=lessons)[0], Calls)


def test_a_yes_opens_a_door_this_once():
    answer, decision = talk("fan off, and the dog wants to open the side door", "yes")
    assert (brief(answer.calls), decision.corrects) == ("TurnOff Fan; TurnOff Side Door", 0)


def test_names_as_they_come_from_a_hub():
    names = {"Den": "light", "Ceiling": "light", "Hue color lamp 1": "light", "Skylight": "cover"}
    names |= {"Den Freezer": "switch", "Ceiling Power": "sensor"}
    entities = [Entity((name,), domain, ("Den",)) for name, domain in names.items()]
    home = House((*entities, Entity(("Ceiling",), "light", ("Hall",))), house().tools, "Hall")
    assert said("turn on the ceiling light in the den", home=home) == "TurnOn Ceiling Den"
    assert said("turn on the ceiling", home=home) == "TurnOn Ceiling Hall"
    assert said("turn on hue lamp one", home=home) == said("hue lamp 1 on", home=home)
    assert said("hue lamp 1 on", home=home) == "TurnOn Hue color lamp 1"
    assert said("turn on all the lights", home=home) == "TurnOn light"
    assert said("turn off everything in the den", home=home) == "TurnOff Den light"


def test_a_verb_is_learnt_for_all_devices():
    lessons = taught("zap the kettle", "no, turn off the kettle")
    assert said("zap the hall light", lessons=lessons) == "TurnOff Hall Light"


def test_other_languages_get_home_assistants_templates():
    assert said("allume Hall Light", languages=("fr",)) == "TurnOn Hall Light"
    assert said("raconte une blague", languages=("fr",)) == templates.apology("fr")


def test_tools_are_found_under_any_prefix_and_a_missing_one_is_told():
    bare = House.of(system(), tools(lambda name: name.rpartition("__")[2]))
    assert talk("fan on", home=bare)[0].calls[0].tool == "HassTurnOn"
    few = House.of(system(), tools()[:3])
    assert "no way" in said("set the fan to 30 percent", home=few)
    assert "no devices" in said("fan on", home=House())


@pytest.mark.parametrize("language", ["en", "de"])
def test_a_drawn_wording_is_understood(language):
    rng, lamp = random.Random(0), Entity(("Hall Light",), "light")
    drawn = {templates.wording(language, ON, lamp, rng) for _ in range(8)}
    assert len(drawn) > 2
    assert {said(one) for one in drawn} == {"TurnOn Hall Light"}


def test_each_language_has_every_reply():
    english, german = (vocabulary(one).table for one in ("en", "de"))
    for section in ("replies", "done", "commands"):
        assert english[section].keys() == german[section].keys()


WORDS = sorted({*vocabulary("en").words, *vocabulary("de").words})
SOME = st.sampled_from(["no", ",", "and", "the", "kitchen", "fan", "7", "it", "on", "?", "xq"])


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.lists(st.lists(SOME | st.sampled_from(WORDS), max_size=7), min_size=1, max_size=3))
def test_any_words_get_an_answer(messages):
    assert said(*map(" ".join, messages))
