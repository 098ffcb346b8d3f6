import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

from habitd.daemon.cli.inference import limits_for, output_of, record_schema, schema_of, tools_of
from habitd.daemon.outputs.tool_calls import ToolCallFormat
from habitd.daemon.tasks.formats.found import Found
from habitd.store.outputs import Output

WORDS = ["amber", "birch", "cedar", "delta", "ember", "fjord", "grove", "heath", "inlet", "jetty"]
CALL = {"name": "dim", "arguments": {"level": 3}}


def rows(answers, input="some text"):
    return [Found(n, {"input": input, "expected": one}, True) for n, one in enumerate(answers)]


@pytest.mark.parametrize(
    ("answers", "output"),
    [
        (["billing", "billing", "delivery", "delivery", "returns"], "label"),
        ([1, 2, 1, 2, 3], "label"),
        ([f"card_{word}" for word in WORDS], "label"),
        ([*(f"lost {word}" for word in WORDS), "lost amber"], "label"),
        ([f"guten {word}" for word in WORDS], "text"),
        ([*range(10), 0], "text"),
        (["We open at nine on weekdays, and at ten on Saturdays."] * 5, "text"),
        (["select a\nfrom t", "WITH x AS (SELECT 1) SELECT * FROM x"], "sql"),
        ([*[CALL] * 4, '{"name": "off"}', "oops"], "tool_call"),
        ([[CALL, CALL], CALL], "tool_call"),
        ([CALL, "Hello!"], "text"),
        ([{"name": "Ann"}, {"name": "Bob"}], "json"),
        (['{"day": "Monday"}', "{}", "[1]"], "json"),
    ],
)
def test_the_output_follows_from_the_answers(answers, output):
    assert output_of(rows(answers)) == output


def test_values_that_are_copied_from_the_input_are_no_labels():
    assert output_of(rows([*WORDS, "amber"], input=" ".join(WORDS))) == "text"


LEAVES = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()
VALUES = st.recursive(LEAVES, lambda v: st.lists(v) | st.dictionaries(st.text(), v), max_leaves=8)


@given(st.lists(VALUES, min_size=1, max_size=5))
def test_every_value_fits_the_schema(values):
    validator = jsonschema.Draft202012Validator(schema_of(values))
    assert all(map(validator.is_valid, values))


def test_a_record_has_the_keys_and_types_that_were_seen():
    assert record_schema(rows([{"day": "Monday"}, '{"people": 2}', "n/a"])) == {
        "type": "object",
        "properties": {"day": {"type": "string"}, "people": {"type": "number"}},
        "additionalProperties": False,
    }


def test_a_correction_may_leave_out_an_argument_or_bring_another():
    format = ToolCallFormat.of(tools_of(rows([CALL, {"name": "off"}])), "tools")
    for name, arguments in (("dim", {}), ("dim", {"level": 0.5}), ("off", {"room": "hall"})):
        call = Output.of({"name": name, "arguments": arguments})
        assert format.check(call) == call


def test_limits_rise_only_for_long_examples():
    assert limits_for(rows(["short"]), "") == {}
    long = limits_for(rows(["a" * 1000], input="b" * 2000), "")
    assert long == {"max_prompt_tokens": 2560, "max_output_tokens": 512}
