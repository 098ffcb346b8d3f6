"""Comments as owners type them, all model-written, and the rules that they must give."""

# ruff: noqa: E501

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from habitd.daemon.fields import fields_of, text_of
from habitd.daemon.outputs.base import Invalid
from habitd.daemon.outputs.label import LabelFormat
from habitd.daemon.outputs.text import TextFormat
from habitd.daemon.outputs.tool_calls import ToolCallFormat
from habitd.daemon.rules.reading.case import Case
from habitd.daemon.rules.reading.comment import RULES, from_json, read
from habitd.store.outputs import Output
from habitd.store.rules import described

LABELS = LabelFormat(("billing", "delivery", "returns", "sales", "finance", "legal", "leitung"))
PARAMETERS = {
    "order": {"item": {"type": "string"}, "shipping": {"enum": ["standard", "express"]}},
    "ask_approval": {"item": {"type": "string"}},
    "book_trip": {"city": {"type": "string"}, "mode": {"enum": ["train", "flight"]}},
    "musik": {"raum": {"enum": ["Küche", "Büro"]}, "lautstaerke": {"type": "integer"}},
    "szene": {"name": {"enum": ["Kino", "Nacht"]}},
}
TOOLS = ToolCallFormat.of(
    [{"name": name, "parameters": {"properties": one}} for name, one in PARAMETERS.items()], "tools"
)
TEXT = TextFormat()
MEMBER = {"plan": "Gold", "age": 34, "text": "The printer is broken again."}
REVIEW = {"stars": 5, "review": "Lovely tea, thank you."}


def call(tool, **arguments):
    return {"name": tool, "arguments": arguments}


def rules(format, comment, input="", expected=None, wrong=None):
    input = input if isinstance(input, str) else text_of(input)
    answers = {"expected": expected and Output.of(expected), "wrong": wrong and Output.of(wrong)}
    found = read(
        comment, Case(format=format, input=input, fields=fields_of(input), **answers)
    ).rules
    if found:
        assert from_json(RULES.dump_json(found).decode(), Case(format=format)) == found
    return described(found).replace("the input has ", "").replace('"', "'")


@pytest.mark.parametrize(
    ("comment", "input", "condition", "label"),
    [
        ("Mails over $1,000 go to finance.", "", "an amount over 1000", "finance"),
        ("Send anything above 2k euros to finance", "", "an amount over 2000", "finance"),
        ("300 EUR or more is for finance, not billing.", "", "an amount at least 300", "finance"),
        ("finance handles everything over €750", "", "an amount over 750", "finance"),
        ("Over 500? Finance.", "I owe 900 euros", "an amount over 500", "finance"),
        ("Alles ab 1.250 € bitte an die Leitung", "", "an amount at least 1250", "leitung"),
        ("between 10 and 50 euros is sales", "", "an amount at least 10 and an amount at most 50", "sales"),
        ("if it's over 5 euros and mentions a lawyer, label it legal", "", "an amount over 5 and 'lawyer'", "legal"),
        ("Parcels more than 10 days late are for legal", "", "a number over 10 days and the meaning 'This is about Parcels.' or 'Parcels'", "legal"),
        ("orders from before 2024 go to finance", "", "a date before 2024-01-01", "finance"),
        ("Termine nach dem 1. März 2027: Leitung", "am 5.4.2027", "a date after 2027-03-01", "leitung"),
        ("DHL or UPS = delivery, always", "", "'DHL' or 'UPS'", "delivery"),
        ("any mail with the word court in it belongs to legal", "", "'court'", "legal"),
        ("GDPR goes to legal unless it says 'ad'", "", "'GDPR' and the input does not have 'ad'", "legal"),
        ("sobald von Rauch oder Feuer die Rede ist: Leitung", "", "'Rauch' or 'Feuer'", "leitung"),
        ("Gold customers always go to sales", MEMBER, "the field 'plan' has 'Gold'", "sales"),
        ("age under 18 => legal", MEMBER, "the field 'age' has a number under 18", "legal"),
        ("use legal if they threaten to sue", "", "the meaning 'they threaten to sue'", "legal"),
        ("Wenn jemand ausziehen will, ist das Leitung.", "", "the meaning 'jemand will ausziehen'", "leitung"),
        ("Anything about tax is finance's job", "", "the meaning 'This is about tax.' or 'tax'", "finance"),
        ('If the input has an amount over 600: choose "finance"', "", "an amount over 600", "finance"),
    ],
)  # fmt: skip
def test_a_label_with_its_condition(comment, input, condition, label):
    assert rules(LABELS, comment, input) == f"If {condition}: choose '{label}'"


@pytest.mark.parametrize(
    ("comment", "input", "expected", "rule"),
    [
        ("Default to the train.", "To Rome", call("book_trip", city="Rome", mode="train"), "Always: set 'mode' to 'train' unless the input gives one"),
        ("Musik standardmäßig mit Lautstärke 3", "", None, "Always: set 'lautstaerke' to 3 unless the input gives one"),
        ("Trips to Paris or Bern are always by train", "To Paris", call("book_trip", city="Paris", mode="train"), "If 'Paris' or 'Bern': set 'mode' to 'train'"),
        ("Kombüse = Küche", "", None, "If 'Kombüse': set 'raum' to 'Küche'"),
        ("Mit 'oben' ist das Büro gemeint", "Musik oben", call("musik", raum="Büro"), "If 'oben': set 'raum' to 'Büro'"),
        ("Bei 'Popcorn' die Szene Kino", "Popcorn!", call("szene", name="Kino"), "If 'Popcorn': choose 'szene'; If 'Popcorn': set 'name' of 'szene' to 'Kino'"),
    ],
)  # fmt: skip
def test_an_argument_or_a_whole_call(comment, input, expected, rule):
    assert rules(TOOLS, comment, input, expected) == rule


def test_a_tool_takes_the_place_of_one_that_was_called_with_the_right_values():
    calls = call("ask_approval", item="pens"), call("order", item="pens")
    rule = rules(TOOLS, "More than 50 need ask_approval", "Order 80 pens", *calls)
    assert rule == "If a number over 50: choose 'ask_approval' in place of 'order'"


@pytest.mark.parametrize(
    ("comment", "rule"),
    [
        ("Never write 'Ugh'. Sign off with 'Best, Mo'.", "Always: never write 'Ugh'; Always: end with 'Best, Mo'"),
        ("Schreib nie „leider“ und beende mit „LG, Mo“.", "Always: never write 'leider'; Always: end with 'LG, Mo'"),
        ("don't say \"awesome\", say \"great\"", "Always: write 'great' in place of 'awesome'"),
        ("Use 'Hello' not 'Hi'", "Always: write 'Hello' in place of 'Hi'"),
        ("Stop using the word awesome", "Always: never write 'awesome'"),
        ("No exclamation marks!", "Always: never write '!'"),
        ("5-star reviews should get the code TEA10", "If the field 'stars' has a number exactly 5 star: write 'TEA10'"),
        ("If they complain, include tea.example/help", "If the meaning 'they complain': write 'tea.example/help'"),
    ],
)  # fmt: skip
def test_words_that_must_or_must_not_appear(comment, rule):
    assert rules(TEXT, comment, REVIEW) == rule


@pytest.mark.parametrize(
    ("format", "expected", "comments"),
    [
        (LABELS, "billing", "this is billing|Wrong, that should be billing|Never send refunds to billing|Be more careful with billing|The right answer is billing|I think billing fits better here|good catch, definitely billing|Not delivery.|For mails like 'pay me', use billing|Over 500 euros no longer goes to billing|Should x go to billing?|x was about billing after all"),
        (TOOLS, call("order", shipping="express"), "It should be express|The shipping is express|I meant express|This is an order, not a trip"),
        (TEXT, "Paris", "Be friendlier|The answer is 'Paris'|Say 'I don't know' here|Our website is tea.example|Ann's number is 555 123456, don't use the old one"),
    ],
)  # fmt: skip
def test_a_remark_on_one_answer_is_no_rule(format, expected, comments):
    assert {one: rules(format, one, "x", expected) for one in comments.split("|")} == dict.fromkeys(
        comments.split("|"), ""
    )


@pytest.mark.parametrize(
    ("format", "comment", "input", "expected", "wrong", "rule"),
    [
        (LABELS, "This mentions Okta. Those always go to legal.", "Okta expired", "legal", "sales", "If 'Okta': choose 'legal'"),
        (LABELS, "Hundesteuer ist nicht Sales sondern Finance", "Zur Hundesteuer", "finance", "sales", "If 'Hundesteuer': choose 'finance'"),
        (TOOLS, "toner and ink we get express", "Order ink", call("order", item="ink", shipping="express"), call("order", item="ink"), "If 'toner' or 'ink': set 'shipping' to 'express'"),
        (TEXT, "I never want to see that 'As an AI' again", "x", "Yes.", "As an AI, yes.", "Always: never write 'As an AI'"),
        (LABELS, "Over 500 euros goes to finance", "a fine of 900 euros", "legal", "sales", ""),
    ],
)  # fmt: skip
def test_the_correction_explains_a_comment_and_is_never_contradicted(
    format, comment, input, expected, wrong, rule
):
    assert rules(format, comment, input, expected, wrong) == rule


def test_the_sentences_that_give_no_rule_are_kept():
    assert read("Be warm. Never write 'Ugh'.", Case(format=TEXT)).rest == "Be warm."


def test_without_a_model_a_meaning_stays_a_tip():
    case = Case(format=LABELS, judges_meaning=False)
    assert not read("use legal if they threaten to sue", case).rules


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"when": [{"kind": "words", "any": ["a"]}], "then": {"kind": "choose", "name": "finanse"}}', 'did you mean "finance"'),
        ('{"then": {"kind": "choose", "name": "finance"}}', "needs a condition"),
        ('{"when": [{"kind": "regex"}], "then": {"kind": "choose", "name": "legal"}}', "when.0"),
        ('{"then": {"kind": "include", "text": "x"}}', "cannot take the effect `include`"),
        ('{"then": ', "Invalid JSON"),
    ],
)  # fmt: skip
def test_a_faulty_rule_in_json_is_refused_with_its_cause(text, cause):
    with pytest.raises(Invalid, match=cause):
        from_json(text, Case(format=LABELS))


PIECES = "if when unless and or not never always to is , . ? -> ' \" over 5 € 0 1e9 between before"
PIECES += " 0001-01-01 9999 31.2.2020 legal order express an plan age default means say \ue000 mit"


@settings(deadline=None)
@given(
    st.lists(st.sampled_from(PIECES.split()), max_size=40), st.sampled_from([LABELS, TOOLS, TEXT])
)
def test_no_comment_makes_the_reader_fail(pieces, format):
    rules(format, " ".join(pieces), MEMBER)
