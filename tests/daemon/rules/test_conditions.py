import datetime

import pytest

from habitd.daemon.config.schema import Model
from habitd.daemon.fields import text_of
from habitd.daemon.models.entailment import OnnxEntailment
from habitd.daemon.rules.conditions import Checker
from habitd.store.errors import HabitError
from habitd.store.rules import Choose, Date, Meaning, Number, Rule, Words

TODAY = datetime.date(2031, 3, 10)


def holds(condition, input, entailment=None):
    input = input if isinstance(input, str) else text_of(input)
    rule = Rule(when=(condition,), then=Choose(name="x"))
    return Checker(entailment, lambda: TODAY).holds(rule, input)


@pytest.mark.parametrize(
    ("input", "over"),
    [
        ("I was charged €780.", True),
        ("1,200 EUR", True),
        ("1.200 Euro", True),
        ("1.200,50 €", True),
        ("1 200 €", True),
        ("$1,200.50", True),
        ("CHF 1'200", True),
        ("2k dollars", True),
        ("500.01 euros", True),
        ("600,- €", True),
        ("nine hundred euros", True),
        ("zwölfhundert Euro", True),
        ("The amount of 900 is wrong", True),
        ("20 euros now and 700 euros later", True),
        ("400-600 euros", True),
        ("500 euros", False),
        ("5.99 euros", False),
        ("49,99 €", False),
        ("Resend invoice 88213", False),
        ("I ordered 900 pens", False),
        ("On 12.03.2031 I paid 20 EUR", False),
        ("No number here", False),
    ],
)
def test_an_amount_is_read_as_people_write_it(input, over):
    assert holds(Number(op=">", value=500, unit="money"), input) == over


@pytest.mark.parametrize(
    ("unit", "input", "over"),
    [
        ("days", "late by 3 weeks", True),
        ("days", "seit 14 Tagen", True),
        ("days", "late by 30 hours", False),
        ("days", "it cost 30 euros", False),
        ("people", "a table for twelve", True),
        ("people", "12 guests", True),
        ("people", "2000 people", True),
        ("people", "4 people in room 12", False),
        ("people", "for 90 minutes", False),
        (None, "Order 200 envelopes", True),
        (None, "Where is order 4711?", False),
        (None, "at 18:30", False),
        (None, "back in 2029", False),
        (None, "part 500X2", False),
    ],
)
def test_a_number_is_compared_only_in_its_own_unit(unit, input, over):
    assert holds(Number(op=">", value=10, unit=unit), input) == over


@pytest.mark.parametrize(
    "spelt",
    ["2030-12-24", "24.12.2030", "24.12.30", "24/12/2030", "12/24/2030", "Dec 24th, 2030",
     "24 December 2030", "am 24. Dezember 2030", "24 Dec", "vom 24.12. habe ich"],
)  # fmt: skip
def test_a_date_is_read_in_each_spelling(spelt):
    assert holds(Date(op="=", value=datetime.date(2030, 12, 24)), f"bought {spelt}")
    assert holds(Date(op="<", value=-30), f"bought {spelt}")
    assert not holds(Date(op="<", value=-90), f"bought {spelt}")


def test_an_impossible_date_is_none():
    assert not holds(Date(op="<", value=0), "31.02.2030 or 99/99/2020")


@pytest.mark.parametrize(
    ("term", "input", "found"),
    [
        ("refund", "It was REFUNDED", True),
        ("cancellation", "I cancelled", True),
        ("Aufzug", "die Tür des Aufzugs", True),
        ("Schimmel", "Schimmelbefall im Bad", True),
        ("退款", "我要退款", True),
        ("@acme.example", "from ann@acme.example", True),
        ("fee", "the fees", True),
        ("party", "two parties", True),
        ("box", "boxes", True),
        ("car", "take care", False),
        ("IT", "is it late", False),
        ("cat", "a category", False),
        ("coffee machine", "coffee for the machine", False),
        (".*", "anything", False),
    ],
)
def test_words_are_found_with_their_endings(term, input, found):
    assert holds(Words(any=(term,)), input) == found
    assert holds(Words(any=(term,), negated=True), input) != found


def test_a_field_is_the_only_place_that_counts():
    gold, few = (
        Words(any=("gold",), field="Plan"),
        Number(op="<=", value=2, unit="stars", field="stars"),
    )
    assert holds(gold, {"plan": "Gold", "text": "hi"})
    assert not holds(gold, {"plan": "basic", "text": "gold\nplan: gold"})
    assert not holds(gold, "gold")
    assert holds(few, {"stars": 2, "text": "5 tins"})
    assert not holds(few, {"stars": 5, "text": "2 stars"})


def test_a_meaning_without_a_model_says_what_is_missing():
    with pytest.raises(HabitError, match=r"model\.entailment"):
        holds(Meaning(statement="it rains"), "hello")


@pytest.mark.model
def test_the_real_model_judges_a_meaning_in_either_language_and_in_a_long_text():
    model, leaving = (
        OnnxEntailment(Model().entailment),
        Meaning(statement="the customer wants to cancel"),
    )
    assert holds(leaving, "I'd like to end my subscription at the end of the month", model)
    assert holds(leaving, "Ich will mein Abo sofort kündigen.", model)
    assert not holds(leaving, "I do not want to cancel, just pause", model)
    assert not holds(leaving, "The parcel is blue and it came on Monday. " * 200, model)
