import sqlite3
from contextlib import closing

import pytest

from habitd.daemon.outputs import sql
from habitd.daemon.outputs.base import Invalid
from habitd.daemon.outputs.json import JsonFormat
from habitd.daemon.outputs.label import LabelFormat
from habitd.daemon.outputs.tool_calls import ToolCallFormat
from habitd.store.errors import HabitError
from habitd.store.outputs import Output, Text

HEAT = {
    "name": "heat",
    "parameters": {
        "properties": {"celsius": {"type": "integer"}, "room": {"type": "string"}},
        "required": ["room"],
    },
}


@pytest.fixture
def queries(tmp_path):
    with closing(sqlite3.connect(tmp_path / "my #1.sqlite")) as db:
        db.executescript("CREATE TABLE t (a, b); INSERT INTO t VALUES (1, 'x'), (2, 'y');")
    return sql.SqlFormat(sql.Database(tmp_path / "my #1.sqlite"))


def test_a_mistyped_label_gets_a_suggestion():
    with pytest.raises(Invalid, match='did you mean "refund"'):
        LabelFormat(("refund", "fraud")).check(Text("refnd"))


def test_the_menu_of_labels_is_worded_as_adapters_were_trained_on_it():
    assert LabelFormat(("refund", "fraud")).menu() == "Answer with one of: refund, fraud"


def test_labels_must_be_declared_or_learnt_before_one_is_given():
    with pytest.raises(Invalid, match="no labels are known yet"):
        LabelFormat(None).grammar(known=())


@pytest.mark.parametrize(
    "listed",
    [
        [HEAT],
        [{"type": "function", "function": HEAT}],
        {"tools": [{"name": "heat", "inputSchema": HEAT["parameters"]}]},
    ],
)
def test_a_call_is_written_as_the_grammar_orders_it_and_read_back(listed):
    format = ToolCallFormat.of(listed, "tools.json")
    call = format.check(
        Output.of({"name": "heat", "arguments": '{"celsius": 20, "room": "Küche"}'})
    )
    assert format.write(call) == 'heat {"room": "Küche", "celsius": 20}'
    assert format.read(format.write(call)) == call


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        ("heat", "it must be"),
        ({"name": "heat", "arguments": "[" * 220 + "]" * 220}, "nested deeper"),
        ({"name": "cool", "arguments": {}}, "unknown tool"),
        ({"name": "heat", "arguments": {}}, "'room' is a required"),
        ({"name": "heat", "arguments": {"rom": "hall"}}, 'did you mean "room"'),
        ({"name": "heat", "arguments": {"room": "hall", "celsius": "hot"}}, "integer"),
    ],
)
def test_a_bad_call_is_named(call, cause):
    with pytest.raises(Invalid, match=cause):
        ToolCallFormat.of([HEAT], "tools.json").check(Output.of(call))


@pytest.mark.parametrize(
    ("listed", "cause"),
    [
        ([], "a list of tools"),
        ([HEAT, HEAT], "twice"),
        ([{"name": "a b"}], "without spaces"),
        ([{"name": "a", "parameters": {"type": 3}}], "not a JSON schema"),
    ],
)
def test_a_bad_list_of_tools_is_named(listed, cause):
    with pytest.raises(HabitError, match=cause):
        ToolCallFormat.of(listed, "tools.json")


def test_json_is_held_to_its_schema():
    format = JsonFormat({"properties": {"a": {"maximum": 5}, "b": {}}}, "it")
    assert format.write(Output.of({"b": 1, "a": 2})) == '{"a": 2, "b": 1}'
    with pytest.raises(Invalid, match=r"maximum of 5 \(at \$.a\)"):
        format.check(Output.of({"a": 6}))


@pytest.mark.parametrize(
    "query",
    ["DELETE FROM t", "SELECT 1; DROP TABLE t", "ATTACH ':memory:' AS m", "SELECT c FROM t"],
)
def test_sql_must_be_one_valid_query_that_reads(queries, query):
    with pytest.raises(Invalid):
        queries.check(Text(query))


def test_a_locked_database_costs_no_correction(queries, tmp_path):
    with closing(sqlite3.connect(tmp_path / "my #1.sqlite")) as owner:
        owner.execute("BEGIN EXCLUSIVE")
        assert queries.check(Text("SELECT a FROM t")) == Text("SELECT a FROM t")


def test_a_rejected_label_leaves_the_grammar():
    assert '"refund"' not in LabelFormat(("refund", "fraud")).grammar((), rejected=[Text("refund")])
    with pytest.raises(Invalid, match="rejected every label"):
        LabelFormat(None).grammar(["refund"], rejected=[Text("refund")])


@pytest.mark.parametrize("text", ["0", "false", '""', "[]", '{"name": "", "arguments": {}}'])
def test_json_that_is_empty_or_resembles_a_call_is_an_answer_like_any_other(text):
    format = JsonFormat({}, "it")
    assert (output := format.check(format.read(text)))
    assert format.write(output) == text
