import json
import sqlite3
from contextlib import closing

import pytest

from habitd.daemon.outputs import sql
from habitd.daemon.outputs.base import Invalid
from habitd.daemon.outputs.json import JsonFormat
from habitd.daemon.outputs.label import LabelFormat
from habitd.daemon.outputs.tool_calls import ToolCallFormat
from habitd.store.errors import HabitError

HEAT = {
    "name": "heat",
    "parameters": {
        "properties": {"celsius": {"type": "integer"}, "room": {"type": "string"}},
        "required": ["room"],
    },
}


def saved(tmp_path, value):
    (tmp_path / "file.json").write_text(json.dumps(value))
    return tmp_path / "file.json"


@pytest.fixture
def queries(tmp_path):
    with closing(sqlite3.connect(tmp_path / "my #1.sqlite")) as db:
        db.executescript("CREATE TABLE t (a, b); INSERT INTO t VALUES (1, 'x'), (2, 'y');")
    return sql.SqlFormat(sql.Database(tmp_path / "my #1.sqlite"))


def test_a_mistyped_label_gets_a_suggestion():
    with pytest.raises(Invalid, match='did you mean "refund"'):
        LabelFormat(("refund", "fraud")).check("refnd")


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
def test_a_call_is_written_as_the_grammar_orders_it_and_read_back(tmp_path, listed):
    format = ToolCallFormat.of(listed, "tools.json")
    call = format.check({"name": "heat", "arguments": '{"celsius": 20, "room": "Küche"}'})
    assert format.write(call) == 'heat {"room": "Küche", "celsius": 20}'
    assert format.same(format.read(format.write(call)), call)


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
def test_a_bad_call_is_named(tmp_path, call, cause):
    with pytest.raises(Invalid, match=cause):
        ToolCallFormat.of([HEAT], "tools.json").check(call)


@pytest.mark.parametrize(
    ("listed", "cause"),
    [
        ([], "a list of tools"),
        ([HEAT, HEAT], "twice"),
        ([{"name": "a b"}], "without spaces"),
        ([{"name": "a", "parameters": {"type": 3}}], "not a JSON schema"),
    ],
)
def test_a_bad_list_of_tools_is_named(tmp_path, listed, cause):
    with pytest.raises(HabitError, match=cause):
        ToolCallFormat.of(listed, "tools.json")


def test_json_is_held_to_its_schema(tmp_path):
    format = JsonFormat({"properties": {"a": {"maximum": 5}, "b": {}}}, "it")
    assert format.write({"b": 1, "a": 2}) == '{"a": 2, "b": 1}'
    with pytest.raises(Invalid, match=r"maximum of 5 \(at \$.a\)"):
        format.check({"a": 6})


def test_sql_is_graded_by_its_result(queries):
    assert queries.same("SELECT b FROM t ORDER BY a DESC", "SELECT b FROM t")
    assert not queries.same("SELECT a FROM t", "SELECT b FROM t")
    assert not queries.same("SELECT c FROM t", "SELECT b FROM t")


@pytest.mark.parametrize(
    "query",
    ["DELETE FROM t", "SELECT 1; DROP TABLE t", "ATTACH ':memory:' AS m", "SELECT c FROM t"],
)
def test_sql_must_be_one_valid_query_that_reads(queries, query):
    with pytest.raises(Invalid):
        queries.check(query)


def test_an_endless_query_is_wrong(queries, monkeypatch):
    monkeypatch.setattr("habitd.daemon.outputs.sql.SECONDS", 0.05)
    endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT max(i) FROM n"
    assert not queries.same(endless, "SELECT 1")


def test_a_locked_database_costs_no_correction(queries, tmp_path):
    with closing(sqlite3.connect(tmp_path / "my #1.sqlite")) as owner:
        owner.execute("BEGIN EXCLUSIVE")
        assert queries.check("SELECT a FROM t") == "SELECT a FROM t"


def test_a_rejected_label_leaves_the_grammar():
    assert '"refund"' not in LabelFormat(("refund", "fraud")).grammar((), rejected=["refund"])
    with pytest.raises(Invalid, match="rejected every label"):
        LabelFormat(None).grammar(["refund"], rejected=["refund"])
