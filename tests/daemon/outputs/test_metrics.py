import pytest

from habitd.daemon.config.agent import AgentSpec
from habitd.daemon.outputs.metrics import exact_match, metric_for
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
    assert metric_for(AgentSpec())(*pair) == 0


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
