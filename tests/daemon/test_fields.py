import pytest
from hypothesis import given
from hypothesis import strategies as st

from habitd.daemon.agent.payloads import TaskIn, parse
from habitd.daemon.fields import fields_of, text_of
from habitd.store.errors import HabitError


def test_an_object_is_the_same_text_in_any_order_and_spelling():
    one = {"Order_ID": 7, "tags": {"b": 1, "a": [True]}, "cc": None, "body": " Hi\r\n\r\nto: me "}
    other = {"body": "Hi\n\nto: me", "tags": {"a": [True], "b": 1}, "order id:": "7", "bcc": ""}
    text = 'body: Hi\n\n  to: me\norder id: 7\ntags: {"a": [true], "b": 1}'
    assert parse(TaskIn, {"input": one}).input == parse(TaskIn, {"input": other}).input == text


@given(st.dictionaries(st.text("abc", min_size=1), st.text("a: \n").map(str.strip).filter(bool)))
def test_no_value_can_pass_for_another_field(fields):
    assert fields_of(text_of(fields)) == fields


@pytest.mark.parametrize("text", ["hello", "Dear all: hello", "b: 1\na: 2", "a: 1\nthanks"])
def test_other_text_has_no_fields(text):
    assert fields_of(text) == {}


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({}, "must not be empty"),
        ({"a": None}, "must not be empty"),
        ({" ": "x"}, "has a field with no name"),
        ({"a_b": 1, "A B": 2}, 'has two fields called "a b"'),
    ],
)
def test_unusable_fields_are_refused(fields, cause):
    with pytest.raises(HabitError, match=f"`input` {cause}"):
        parse(TaskIn, {"input": fields})
