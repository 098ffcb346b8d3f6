"""Schemas as grammars, on the real llguidance matcher with a token for each byte."""

import json
import random
from contextlib import suppress

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from llguidance import LLMatcher, LLTokenizer, TokenizerWrapper
from structlog.testing import capture_logs

from habitd.daemon.config.agent import AgentSpec
from habitd.daemon.learning.practice.calls import CallSampler
from habitd.daemon.outputs.actions import ActionSpace
from habitd.daemon.outputs.base import Invalid
from habitd.daemon.outputs.json import JsonFormat
from habitd.daemon.outputs.tool_calls import ToolCallFormat
from habitd.store.outputs import Output
from habitd.store.records import ToolSpec

END = 256


class ByteTokens:
    eos_token_id, bos_token_id, special_token_ids = END, None, (END,)
    tokens = (*(bytes([n]) for n in range(END)), b"</s>")

    def __call__(self, raw):
        return list(raw)


TOKENIZER = LLTokenizer(TokenizerWrapper(ByteTokens()))
TEXT, WHOLE = {"type": "string"}, {"type": "integer"}
DRAFT_4 = "http://json-schema.org/draft-04/schema#"


def taking(**properties):
    return {"type": "object", "properties": properties, "required": [*properties]}


PLAIN = {"name": "plain", "parameters": taking(n=WHOLE)}


def beside_plain(schema):
    return ToolCallFormat.of([{"name": "odd", "parameters": schema}, PLAIN], "tools.json")


def matcher(format):
    lark = LLMatcher.grammar_from_lark(f"start: answer\n{format.grammar(())}")
    made = LLMatcher(TOKENIZER, lark, log_level=0)
    assert not made.is_error(), made.get_error()
    return made


def admits(format, text):
    walking = matcher(format)
    return walking.consume_tokens(list(text.encode())) and walking.is_accepting()


def walk(format, opening, rng):
    """A random text that the grammar admits, or None if it grows long."""
    walking, written = matcher(format), bytearray(opening.encode())
    assert walking.consume_tokens(list(written))
    while not walking.is_accepting():
        allowed = [n for n, bias in enumerate(walking.compute_logit_bias()[:END]) if bias]
        assert allowed, (written, walking.get_error())
        if len(written) > 400:
            return None
        closing = [n for n in allowed if n in b'"]},']
        written.append(rng.choice(closing if closing and rng.random() < 0.6 else allowed))
        assert walking.consume_token(written[-1]), walking.get_error()
    return written.decode()


def call(**arguments):
    return Output.of({"name": "odd", "arguments": arguments})


def pattern(text):
    return taking(a=TEXT | {"pattern": text})


NODE = {"properties": {"v": WHOLE, "next": {"$ref": "#/$defs/Node"}}, "required": ["v"]}
EITHER = [taking(kind={"const": "a"}, x=WHOLE), taking(kind={"const": "b"}, y=TEXT)]
ODD = [  # a schema, arguments that fit it, and arguments that do not
    (taking(a=TEXT, b={"$ref": "#/properties/a"}), {"a": "x", "b": "y"}, {"a": "x", "b": 1}),
    (pattern(r"^(?!\.)[a-z.]+@[a-z.]+$"), {"a": "a@b.c"}, {"a": ".a@b"}),
    (pattern(r"\bcat\b"), {"a": "a cat"}, {"a": "cats"}),
    (pattern(r"^\p{L}+$"), {"a": "Küche"}, {"a": "4"}),
    (pattern(r"^(?<x>.)\k<x>[^]\u{1F600}$"), {"a": "aab😀"}, {"a": "abb😀"}),
    (pattern(r"^(?=a)(a|aa)+$"), {"a": "aaa"}, {"a": "a" * 80 + "!"}),
    (taking(a=WHOLE | {"minimum": -(2**63), "maximum": 2**63 - 1}), {"a": -7}, {"a": 2**63}),
    (taking(a=WHOLE | {"minimum": 0, "maximum": 2**64 - 1}), {"a": 7}, {"a": -1}),
    (taking(a={"type": "number", "maximum": 1.7976931348623157e308}), {"a": 1.5}, {"a": "x"}),
    (taking(a={"enum": [2**53 + 1]}), {"a": 2**53 + 1}, {"a": 2**53}),
    ({"$defs": {"Node": NODE}, "$ref": "#/$defs/Node"}, {"v": 1, "next": {"v": 2}}, {}),
    (taking(a={"type": "array", "items": {"$ref": "#"}}), {"a": [{"a": []}]}, {"a": [[]]}),
    (taking(a=WHOLE | {"$anchor": "n"}, b={"$ref": "#n"}), {"a": 1, "b": 2}, {"a": 1, "b": ""}),
    (taking(a={"$ref": "#/own/a~1b"}) | {"own": {"a/b": WHOLE}}, {"a": 1}, {"a": ""}),
    (
        taking(a={"$ref": "urn:t#/$defs/n"}) | {"$id": "urn:t", "$defs": {"n": WHOLE}},
        {"a": 1},
        {"a": ""},
    ),
    (taking(a=WHOLE | {"minimum": 0, "exclusiveMinimum": True}), {"a": 1}, {"a": 0}),
    (taking(a={"items": [WHOLE, TEXT]}) | {"$schema": DRAFT_4}, {"a": [1, ""]}, {"a": ["", 1]}),
    ({"allOf": [taking(a=TEXT), taking(b=WHOLE)]}, {"a": "", "b": 1}, {"a": ""}),
    ({"anyOf": EITHER}, {"kind": "b", "y": ""}, {"kind": "b", "x": 1}),
    ({"oneOf": EITHER}, {"kind": "a", "x": 1}, {"kind": "a"}),
    ({"properties": {"a": True, "b": False}}, {"a": [1]}, {"b": 1}),
    ({"additionalProperties": True, "maxProperties": 2}, {"a": 1, "b": []}, dict.fromkeys("abc")),
    (taking(a=TEXT) | {"additionalProperties": WHOLE}, {"a": "", "ab": 1}, {"a": "", "b": ""}),
    ({"patternProperties": {r"^\p{Lu}": WHOLE}, "additionalProperties": False}, {"Ä": 1}, {"a": 1}),
    (
        {"properties": {"a": WHOLE}, "if": {"required": ["a"]}, "then": taking(b=TEXT)},
        {"a": 1, "b": ""},
        {"a": 1},
    ),
]


@pytest.mark.parametrize(("schema", "right", "wrong"), ODD)
def test_an_odd_tool_can_be_called_and_is_held_to_its_schema(schema, right, wrong):
    format = beside_plain(schema)
    assert admits(format, format.write(format.check(call(**right))))
    with pytest.raises(Invalid):
        format.check(call(**wrong))
    assert admits(format, 'plain {"n": 1}')
    assert not admits(format, 'plain {"n": ""}')


@pytest.mark.parametrize(("schema", "right", "wrong"), ODD)
def test_an_odd_schema_binds_a_json_answer(schema, right, wrong):
    format = JsonFormat(schema, "it")
    assert admits(format, format.write(format.check(Output.of(right))))
    with pytest.raises(Invalid):
        format.check(Output.of(wrong))


def test_only_the_keyword_that_cannot_be_expressed_is_loosened():
    inner = taking(a=TEXT | {"pattern": r"\bx", "maxLength": 2}, b=TEXT | {"pattern": "^y$"})
    format = beside_plain(taking(it=inner))
    for a, b, admitted in [("z", "y", True), ("zzz", "y", False), ("z", "z", False)]:
        assert admits(format, format.write(call(it={"a": a, "b": b}))) == admitted


def test_the_grammar_of_an_ordinary_tool_is_the_one_that_adapters_were_trained_on():
    schema = {"properties": {"a": TEXT, "b": TEXT}, "required": ["b"], "additionalProperties": True}
    format = ToolCallFormat.of([{"name": "t", "parameters": schema}], "tools.json")
    assert format.rules("answer") == (
        'answer: "t {" "\\"b\\": " answer_0 (", " ("\\"a\\": " answer_0))* "}"\n'
        'answer_0: %json {"type": "string", "x-guidance": {"item_separator": ", ", "key_separator":'
        ' ": ", "whitespace_flexible": false, "lenient": true, "coerce_one_of": true}}'
    )


def test_a_long_chain_of_references_is_loosened():
    chain = {str(n): {"items": {"$ref": f"#/$defs/{n + 1}"}} for n in range(600)} | {"600": TEXT}
    assert admits(beside_plain(taking(a={"$ref": "#/$defs/0"}) | {"$defs": chain}), 'odd {"a": 1}')


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "dict"},
        {"type": "string"},
        {"properties": 3},
        {"$schema": []},
        pattern("("),
        pattern("(a{9999}){9999}"),
        taking(a=False),
        taking(a={"type": "boolean", "enum": ["True"]}),
        taking(a={"$ref": "#"}),
        taking(a={"$ref": "#/properties/a"}),
        taking(a={"$ref": "#/$defs/gone"}),
        taking(a={"$ref": "#/required"}),
    ],
)
def test_a_tool_that_cannot_be_called_is_left_out_with_a_warning(schema):
    with capture_logs() as logs:
        format = ToolCallFormat.of([{"name": "broken", "parameters": schema}, PLAIN], "tools.json")
    assert [tool.name for tool in format.tools] == ["plain"]
    assert "of broken in tools.json" in logs[0]["detail"]

    specs = [ToolSpec(name="broken", parameters=schema), ToolSpec(**PLAIN)]
    assert ActionSpace(AgentSpec(), specs).calls.tools == specs[1:]
    assert ActionSpace(AgentSpec(), specs[:1]).calls is None
    assert [one.call.tool for one in CallSampler(specs, [], random.Random(0)).options()] == [
        "plain"
    ]


NAMES = st.sampled_from(["a", "b", "ab", 'q"\\', "é \n", "$ref", ""])
NUMBERS = st.sampled_from([0, 1, -3, 2.5, 1e-9, 2**31, 2**63 - 1, -(2**63), 1e308])
PATTERNS = st.sampled_from(["^a+$", r"\b", "(?<!a)b", r"^\p{L}$", r"(.)\1", "[^]", "^$", "a^"])
TYPES = st.sampled_from(["string", "integer", "number", "boolean", "null", "array", "object"])
REFERENCES = st.sampled_from(["#", "#/$defs/d", "#/properties/a", "#/properties/a/items", "#no"])
SIZES, VALUES = st.sampled_from([0, 1, 3, 70_000]), NUMBERS | NAMES | st.none()


def some_of(keywords):
    pairs = st.one_of([st.tuples(st.just(key), value) for key, value in keywords.items()])
    return st.lists(pairs, max_size=4).map(dict)


def keywords(inner):
    return {
        **dict.fromkeys(["minimum", "maximum", "exclusiveMinimum"], NUMBERS),
        **dict.fromkeys(["minLength", "maxLength", "minItems", "maxItems", "minProperties"], SIZES),
        **dict.fromkeys(["items", "not", "if", "then", "additionalProperties"], inner),
        **dict.fromkeys(["allOf", "anyOf", "oneOf"], st.lists(inner, min_size=1, max_size=2)),
        "type": TYPES | st.lists(TYPES, min_size=1, unique=True),
        "enum": st.lists(VALUES, max_size=3),
        "const": VALUES,
        "multipleOf": st.sampled_from([2, 0.01, 1e-12]),
        "pattern": PATTERNS,
        "format": st.sampled_from(["date", "email", "int64"]),
        "$ref": REFERENCES,
        "required": st.lists(NAMES, unique=True, max_size=2),
        "properties": st.dictionaries(NAMES, inner, max_size=2),
        "patternProperties": st.dictionaries(PATTERNS, inner, max_size=2),
    }


LEAVES = st.booleans() | some_of(keywords(st.booleans()))
PARTS = LEAVES | some_of(keywords(LEAVES))
SCHEMAS = st.builds(
    lambda properties, definition, more: taking(**properties) | {"$defs": {"d": definition}} | more,
    st.dictionaries(NAMES, PARTS, max_size=3),
    PARTS,
    some_of(keywords(PARTS)),
)


@settings(max_examples=150, phases=[Phase.generate], derandomize=True, deadline=None, database=None)
@given(SCHEMAS)
def test_any_valid_schema_decodes_to_a_valid_call_or_costs_only_itself(schema):
    format, rng = beside_plain(schema), random.Random(0)
    assert format.check(format.read(walk(format, "plain ", rng)))
    matcher(JsonFormat(schema, "it"))
    if format.tools[1:] and (text := walk(format, "odd ", rng)):
        with suppress(Invalid):  # what the grammar leaves open, the validator refuses
            valid = format.check(format.read(text))
            assert valid.value["arguments"] == json.loads(text.removeprefix("odd "))
            assert format.read(format.write(valid)) == valid
