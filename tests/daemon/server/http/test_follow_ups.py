import pytest

from habitd.daemon.agent.messages import Exchange
from habitd.daemon.server.http.follow_ups import corrects, is_dictated
from habitd.store.outputs import Output
from habitd.store.records import Call

CORRECTIONS = """\
No. | Nope | Wrong! | no, the lamp | No the lamp | No, no, the other one | no, billing
| I meant the fan | No, I meant the right lamp | That\u2019s wrong | no, that's not correct
| wrong lamp | not that one, the fan | not that lamp, the other | no, it's delivery
| no, 21 degrees | No, turn it off | no, not the oven but the fan | no, kitchen light please
| no, I said the fan | no, it should be delivery | nein, die Stehlampe
| Ich meinte den Ventilator | non, la cuisine | no, el ventilador | nee, de keuken
| No, the reading lamp | no, it's the porch light | no, the light in the hall | no, off | no, 21
| no, it's card not working | no, garage | no, the answer is Canberra | no, the light upstairs"""
LOOK_ALIKES = """\
no, it's fine | No, it\u2019s OK | No. 5 Elm Street is my address | No.12 | no, thanks
| no lights after ten | now the fan | nobody | no-one is home | No, you're right | no, never mind
| No, no, that's perfect | no, leave it | no, the light is fine | no, that works | No, really?
| no, I can manage | no, carry on | no, don't bother | No, my mistake | no, not yet
| No, that's all | no, I like the light | not that I know of | Not that it matters
| not this time | wrong number, sorry | I meant to ask about the fan | I meant to say thanks
| I meant it | No, the kids are asleep | nein, passt schon | Nein, das ist in Ordnung
| non, c'est bon | non, ça ira | no, está bien | no, de nada | no, va bene così | nee, laat maar
| no, così mi piace
| no, it's working | No, it's done | no, it's on | No, the lamp works | no, the light flickers
| No, obrigado | no, spasibo | no, it's the best | no, the bulb blinked | no, light works
| No, the same as always suits me | no, of all things the light"""
LABELS = ["billing", "delivery", "card_not_working"]
AREA = {"properties": {"area": {"enum": ["garage"], "description": "Where it is working"}}}
TOOLS = [{"function": {"name": name, "parameters": AREA}} for name in ("TurnOn", "TurnOff")]


def listed(messages):
    return [message.strip() for message in messages.split("|")]


@pytest.mark.parametrize("message", listed(CORRECTIONS))
def test_a_correction(message):
    assert corrects(Exchange("light on", last_reply="Done."), message, LABELS, TOOLS)


@pytest.mark.parametrize("message", listed(LOOK_ALIKES))
def test_what_only_looks_like_a_correction(message):
    assert not corrects(Exchange("light on", last_reply="Done."), message, LABELS, TOOLS)


def test_the_label_that_was_given_is_no_correction():
    assert not corrects(Exchange("a refund", last_reply="billing"), "no, it's billing", LABELS)


@pytest.mark.parametrize("message", ["No.", "nein", "no, the rest stays"])
@pytest.mark.parametrize(
    "reply",
    [
        "Anything else?",
        "Anything else? Let me know.",
        "Done. Let me know if you need more.",
        "It is on. I can dim it too.",
        "Erledigt. Sag Bescheid, wenn noch etwas fehlt.",
        "C'est fait. N\u2019hésitez pas.",
        "还需要别的吗\uff1f好的。",
    ],
)
def test_a_denial_after_a_question_or_an_offer_answers_that(reply, message):
    assert not corrects(Exchange("light on", last_reply=reply), message)


def test_a_bare_no_agrees_with_a_negative_reply():
    assert not corrects(Exchange("rain today", last_reply="It won't rain."), "No.")


def test_an_outright_complaint_counts_after_a_question_if_something_was_done():
    calls = {"1": Call(tool="on", arguments={})}
    done = Exchange("light on", last_reply="Done. Anything else?", calls=calls)
    assert corrects(done, "No, I meant the fan")
    assert not corrects(Exchange("light on", last_reply="The desk lamp?"), "No, I meant the fan")


@pytest.mark.parametrize(
    ("message", "new", "is_so"),
    [
        ("no, not the oven but the fan", ("HassTurnOff", "fan"), True),
        ("no, not the oven", ("HassTurnOff", "oven"), False),
        ("no, the fan", ("HassTurnOn", "fan"), False),
        ("no, the fan", None, False),
    ],
)
def test_what_the_user_has_dictated(message, new, is_so):
    old = {"name": "HassTurnOff", "arguments": {"name": "ceiling"}}
    new = {"name": new[0], "arguments": {"name": new[1]}} if new else "the fan"
    earlier = Exchange("turn off the light")
    assert is_dictated(Output.of(new), Output.of(old), earlier, message) == is_so
