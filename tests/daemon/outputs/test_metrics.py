import sqlite3
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from habitd.daemon.config.agent import AgentSpec
from habitd.daemon.config.schema import Config
from habitd.daemon.outputs.metrics import chrf, exact_match, field_f1, metric_for
from habitd.store.outputs import Json, Output, Text


@pytest.fixture
def on_shop(shop):
    metric = metric_for(AgentSpec(output="sql", database=shop))
    return lambda output, expected: metric(Text(output), Text(expected))


@pytest.mark.parametrize(
    ("output", "expected", "score"),
    [
        ("refund", "refund", 1),
        ("Refund", "refund", 0),
        ("1", 1, 0),
        ({"a": 1, "b": 2}, {"b": 2, "a": 1}, 1),
        ([1, 2], [2, 1], 0),
        ({"a": True}, {"a": 1}, 0),
        ({"a": 1.0}, {"a": 1}, 1),
        ({"name": "go", "arguments": {"to": 1}}, {"arguments": {"to": 1}, "name": "go"}, 1),
        ({"name": "go", "arguments": {"to": 1}}, {"name": "go", "arguments": {}}, 0),
    ],
)
def test_an_exact_match_compares_json_values(output, expected, score):
    assert exact_match(Output.of(output), Output.of(expected)) == score


def test_only_an_sql_agent_is_graded_as_sql():
    pair = Text("select 1;"), Text("SELECT 1")
    assert metric_for(AgentSpec(output="sql"))(*pair) == 1
    assert metric_for(AgentSpec(output="sql", metric="exact"))(*pair) == 0


def test_without_a_database_sql_is_graded_by_its_tokens():
    metric, expected = metric_for(AgentSpec(output="sql")), Text("SELECT a FROM t WHERE b = 'x'")
    assert metric(Text("select A from t where b='x';"), expected) == 1
    assert metric(Text("SELECT a FROM t WHERE b = 'X'"), expected) == 0
    assert metric(Json(1), expected) == 0


@pytest.mark.parametrize(
    ("query", "score"),
    [
        ("SELECT item FROM stock ORDER BY amount DESC", 1),
        ("SELECT item FROM stock UNION ALL SELECT item FROM stock", 1),
        ("SELECT amount FROM stock", 0),
        ("SELECT price FROM stock", 0),
    ],
)
def test_sql_is_graded_by_its_set_of_rows(on_shop, query, score):
    assert on_shop(query, "SELECT item FROM stock") == score


def test_an_endless_query_is_wrong(on_shop, monkeypatch):
    monkeypatch.setattr("habitd.daemon.outputs.sql.SECONDS", 0.05)
    endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT max(i) FROM n"
    assert on_shop(endless, "SELECT 1") == 0


@pytest.mark.parametrize(("most", "score"), [(4, 1), (3, 0)])
def test_results_that_are_too_long_to_compare_do_not_match(on_shop, monkeypatch, most, score):
    monkeypatch.setattr("habitd.daemon.outputs.metrics.MOST_ROWS", most)
    assert on_shop("SELECT item FROM stock ORDER BY 1", "SELECT item FROM stock") == score


@pytest.mark.parametrize(
    ("query", "expected", "score"),
    [
        ("SELECT name FROM t ORDER BY points DESC", "SELECT name FROM t ORDER BY points", 0),
        ("SELECT name FROM t ORDER BY name DESC", "SELECT name FROM t ORDER BY points", 0),
        ("VALUES ('a'), ('b'), ('c'), ('d')", "SELECT name FROM t ORDER BY points; -- tied", 1),
        ("VALUES ('a'), ('c'), ('b'), ('d')", "SELECT name FROM t ORDER BY points -- tied", 1),
        ("VALUES ('a'), ('c'), ('b'), ('d')", "SELECT name FROM t ORDER BY points, name", 0),
        ("VALUES ('b'), ('a'), ('c'), ('d')", "SELECT name FROM t ORDER BY points /* open", 0),
        ("VALUES ('a'), ('c'), ('b')", "SELECT name FROM t ORDER BY points LIMIT 3", 1),
        ("VALUES ('c'), ('a'), ('b')", "SELECT name FROM t ORDER BY points LIMIT 3", 0),
        ("VALUES (1), (2), (3)", "SELECT points FROM t ORDER BY 1", 1),
        ("VALUES (2), (1), (3)", "SELECT points FROM t ORDER BY 1", 0),
        ("VALUES (3), (2), (1)", "SELECT points FROM t UNION SELECT 1 ORDER BY 1", 0),
        ("VALUES (3), (2), (1)", "SELECT * FROM (SELECT points FROM t ORDER BY 1)", 1),
        ("VALUES (3), (2), (1)", "SELECT dense_rank() OVER (ORDER BY points) FROM t", 1),
        ("VALUES (3), (2), (1)", "SELECT points FROM t WHERE name != 'order by'", 1),
        ("SELECT 1 WHERE 0", "SELECT name FROM t WHERE 0 ORDER BY 1", 1),
    ],
)
def test_rows_must_be_in_the_order_that_the_expected_query_fixes(tmp_path, query, expected, score):
    with closing(sqlite3.connect(path := tmp_path / "t.sqlite")) as db:
        db.executescript(
            "CREATE TABLE t (name, points);"
            "INSERT INTO t VALUES ('d', 3), ('b', 2), ('c', 2), ('a', 1)"
        )
    assert metric_for(AgentSpec(output="sql", database=path))(Text(query), Text(expected)) == score


def call(tool, **arguments):
    return {"name": tool, "arguments": arguments}


@pytest.mark.parametrize(
    ("output", "expected", "score"),
    [
        ({}, {}, 1),
        ({}, {"a": 1}, 0),
        ({"a": 1}, {"a": 1, "b": 2}, 2 / 3),
        ({"a": 2, "b": 1}, {"a": 1, "b": 2}, 0),
        ({"a": True}, {"a": 1}, 0),
        ({"to": {"city": "Ulm", "zip": 1}}, {"to": {"city": "Ulm", "zip": 2}}, 1 / 2),
        ({"from": {"city": "Ulm"}}, {"to": {"city": "Ulm"}}, 0),
        ([2, 3], [1, 2, 3], 4 / 5),
        ([2, 1], [1, 2], 1 / 2),
        ([{"a": 1, "b": 4}, {"a": 3, "b": 2}], [{"a": 1, "b": 2}, {"a": 3, "b": 4}], 1 / 2),
        ([*range(20_000)], [*range(10_000)], 2 / 3),
        (call("go", to="Ulm", by="bus"), call("go", to="Ulm", by="car"), 2 / 3),
        (call("fly", to="Ulm"), call("go", to="Ulm"), 0),
    ],
)
def test_field_f1(output, expected, score):
    assert field_f1(Output.of(output), Output.of(expected)) == pytest.approx(score)


OUTPUTS = st.recursive(
    st.sampled_from([None, True, 0, 1, 1.0, "", "a"]),
    lambda parts: st.lists(parts, max_size=3) | st.dictionaries(st.sampled_from("ab"), parts),
    max_leaves=5,
).map(Output.of)


@given(OUTPUTS, OUTPUTS)
def test_field_f1_is_symmetric_and_1_only_for_equal_values(one, other):
    assert 0 <= field_f1(one, other) == field_f1(other, one) <= 1 == field_f1(one, one)
    assert (field_f1(one, other) == 1) == (one == other)


@pytest.mark.parametrize(
    ("hypothesis", "reference", "score"),
    [  # from sacreBLEU 2.6.0
        ("The cat sat on the mat.", "A cat is sitting on the mat.", 40.659),
        ("请把客厅的灯打开", "请打开客厅的灯", 37.3402),
        ("好", "好的", 55.5556),
        ("Grüße aus Köln", "Viele Grüße aus Köln!", 65.9819),
        ("a b c", "abc", 100.0),
        ("yes", "no", 0.0),
        ("", "no", 0.0),
    ],
)
def test_chrf_is_sacrebleus(hypothesis, reference, score):
    assert 100 * chrf(hypothesis, reference) == pytest.approx(score, abs=1e-4)


@pytest.mark.parametrize(
    ("output", "score"),
    [(call("go", to="Bonn"), 1 / 2), (call("fly", to="Ulm"), 0), ("go to Ulm", 0)],
)
def test_a_text_agents_call_is_graded_by_its_fields(output, score):
    assert metric_for(AgentSpec())(Output.of(output), Output.of(call("go", to="Ulm"))) == score


@pytest.mark.parametrize(
    ("keys", "output", "expected", "score"),
    [
        ({"output": "label"}, "ab", "abc", 0),
        ({"output": "tool_call", "tools": "t"}, call("go", to=1), call("go", to=2), 0),
        ({"output": "json"}, [1, 2], [1, 3], 0.5),
        ({"output": "json", "metric": "judge"}, [1, 2], [1, 3], 0.5),
        ({"output": "json", "metric": "exact"}, [1, 2], [1, 3], 0),
        ({}, "ab", "ac", 0.25),
    ],
)
def test_each_output_has_its_default(keys, output, expected, score):
    assert metric_for(AgentSpec(**keys))(Output.of(output), Output.of(expected)) == score


@pytest.mark.parametrize(
    ("keys", "error"),
    [
        ({"output": "json", "metric": "chrf"}, '"chrf" does not fit output = "json": use "field_'),
        ({"metric": "judge"}, r"agents.a.metric: .* needs a \[mentor\]"),
    ],
)
def test_a_metric_that_cannot_work_is_refused(keys, error):
    with pytest.raises(ValueError, match=error):
        Config(agents={"a": keys})
