import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from habitd.store.outputs import Calls, Json, Output, Text
from habitd.store.records import Call, Record

SCALARS = st.none() | st.booleans() | st.integers() | st.floats(-1e9, 1e9) | st.text()
KEYS = st.sampled_from(["name", "arguments"]) | st.text()
PLAIN = st.recursive(
    SCALARS, lambda some: st.lists(some) | st.dictionaries(KEYS, some), max_leaves=6
)
CALLS = st.builds(
    lambda name, arguments: {"name": name, "arguments": arguments},
    st.text(),
    st.dictionaries(KEYS, PLAIN, max_size=3),
)
REVERSED_CALLS = CALLS.map(lambda call: dict(reversed(call.items())))
VALUES = PLAIN | CALLS | REVERSED_CALLS | st.lists(CALLS | REVERSED_CALLS | SCALARS, max_size=3)
quickly = settings(max_examples=200, deadline=None, derandomize=True, database=None)

ON = {"name": "light_on", "arguments": {"room": "hall", "level": 3}}
OFF = {"name": "fan_off", "arguments": {}}


class Holder(Record):
    output: Output


@quickly
@given(VALUES)
def test_a_value_comes_back_unchanged_with_its_keys_in_order(value):
    assert json.dumps(Output.of(value).value) == json.dumps(value)


@quickly
@given(VALUES)
def test_a_record_stores_the_plain_value_and_reads_the_same_output_back(value):
    stored = (holder := Holder(output=value)).model_dump_json()
    assert json.dumps(json.loads(stored)) == json.dumps({"output": value})
    read = Holder.model_validate_json(stored)
    assert (read, type(read.output)) == (holder, type(holder.output))


def test_one_call_is_an_object_and_several_are_a_list():
    on, off = (Call(tool=call["name"], arguments=call["arguments"]) for call in (ON, OFF))
    assert (Output.of(ON).calls, Output.of([ON, OFF]).calls) == ((on,), (on, off))
    assert (Calls((on,)).value, Calls((on, off)).value) == (ON, [ON, OFF])


@pytest.mark.parametrize(
    "value",
    [None, [], [ON], [ON, "text"], ON | {"id": 1}, OFF | {"arguments": "{}"}, OFF | {"name": 1}],
)
def test_what_only_resembles_calls_stays_json(value):
    assert type(Output.of(value)) is Json


def test_outputs_are_equal_whatever_the_order_of_their_keys():
    one, other = Output.of(ON), Output.of(dict(reversed(ON.items())))
    assert (one, one.identity) == (other, other.identity)
    assert Text("1") != Json(1) and Text("1").identity != Json(1).identity


def test_text_is_shown_bare_and_the_rest_as_json():
    assert [str(Output.of(value)) for value in ("Zoë", ["Zoë"])] == ["Zoë", '["Zoë"]']


@pytest.mark.parametrize(
    "nest", [lambda v: v, lambda v: {"a": [v]}, lambda v: {"name": "go", "arguments": {"a": v}}]
)
def test_true_is_not_one_but_one_is_one_point_zero(nest):
    true, one, real, false, zero = (Output.of(nest(v)) for v in (True, 1, 1.0, False, 0))
    assert true != one and true != real and false != zero and one == real
    assert len({true, one, real, false, zero}) == 4


def test_what_stored_ids_and_fingerprints_derive_from_keeps_each_spelling():
    output = Output.of({"b": 1.0, "a": [True, 1, "é"]})
    assert output.identity == '{"a": [true, 1, "\\u00e9"], "b": 1.0}'
    assert json.dumps(output.value) == '{"b": 1.0, "a": [true, 1, "\\u00e9"]}'
