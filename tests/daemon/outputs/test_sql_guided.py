import sqlite3
import time
from contextlib import closing
from datetime import date

import pytest
from llguidance import LLMatcher

from habitd.daemon.agent.prompt import Prompter
from habitd.daemon.config.agent import AgentSpec
from habitd.daemon.models.remote import TokenEstimator
from habitd.daemon.outputs.sql import Database
from habitd.daemon.outputs.sql_dates import date_hint
from habitd.daemon.outputs.sql_guided import GuidedSqlFormat
from habitd.store.outputs import Text
from tests.daemon.outputs.test_schemas import TOKENIZER
from tests.support import shop
from tests.support.driving import ask

TODAY = date(2026, 3, 31)  # a Tuesday


@pytest.fixture
def path(tmp_path):
    return shop.make(tmp_path / "shop.sqlite")


@pytest.fixture
def format(path):
    return GuidedSqlFormat(Database(path))


def change(path, script):
    with closing(sqlite3.connect(path)) as db:
        db.executescript(script)


def admits(format, query, known=()):
    lark = LLMatcher.grammar_from_lark(f"start: answer\n{format.grammar(known)}")
    matcher = LLMatcher(TOKENIZER, lark, log_level=0)
    return matcher.consume_tokens(list(query.encode())) and matcher.is_accepting()


@pytest.mark.parametrize(
    "query",
    [
        "select * from ORDERS;",
        "SELECT c.*, o.amount/1e2 FROM orders AS o, customers c WHERE o.buyer=c.id",
        "SELECT name FROM customers WHERE name LIKE '%O''Neill; x'OR plan = \"pro\"",
        'SELECT "orders"."status", [amount], `placed` FROM "orders"',
        "SELECT status, SUM(amount) AS takings FROM orders GROUP BY 1 ORDER BY takings DESC",
        "SELECT status, COUNT(*) howmany FROM orders GROUP BY status HAVING howmany > 1",
        "SELECT AVG(t.total) FROM (SELECT SUM(amount) AS total FROM orders GROUP BY buyer) t",
        "SELECT CAST(amount AS REAL), CASE WHEN id IN (1, 2) THEN 'a' ELSE '' END AS kind"
        " FROM orders",
        "SELECT RANK() OVER (PARTITION BY buyer ORDER BY amount) place FROM orders",
        "SELECT id FROM orders WHERE placed >= date('now', '-1 day')"
        " AND status IS DISTINCT FROM 'x'",
        "WITH best(who) AS (SELECT buyer FROM orders) SELECT who FROM best",
        "SELECT name FROM sqlite_master",
        "SELECT name FROM customers LEFT JOIN orders USING (id)\nWHERE NOT closed LIMIT 3",
    ],
)
def test_the_grammar_admits_valid_queries(format, query):
    format.check(Text(query))
    assert admits(format, query)


@pytest.mark.parametrize(
    "query",
    [
        "SELECT revenue FROM orders",
        "SELECT SUM(o.revenue) AS revenue FROM orders o",
        'SELECT "revenue" FROM orders',
        "SELECT orders.country FROM orders",
        "SELECT COUNT(*) FROM sales",
        "SELECT COUNT(*) FROM amount",
        "SELECT COUNT(*) FROM orders WHERE active = 1",
        "SELECT COUNT(*) FROM orders o GROUP BY region",
        "SELECT YEAR(placed) FROM orders",
        "SELECT amountid FROM orders",
        "SELECT 1; SELECT 2",
    ],
)
def test_the_grammar_refuses_made_up_names(format, query):
    assert not admits(format, query)


def test_an_alias_may_come_before_its_definition_if_an_example_has_it(format):
    query = "SELECT MAX(spent) FROM (SELECT SUM(amount) AS spent FROM orders GROUP BY buyer)"
    assert not admits(format, query)
    assert admits(format, query, known=["SELECT SUM(cost) AS spent FROM products"])


def test_the_grammar_follows_the_schema_whatever_its_names(format, path):
    query = 'SELECT "a/b ""c""", größe, twice FROM "odd (table)"'
    assert not admits(format, query)
    change(path, 'CREATE TABLE "odd (table)" ("a/b ""c""", größe, twice AS (größe * 2))')
    assert admits(format, query)


@pytest.mark.parametrize(
    ("question", "hints"),
    [
        ("How many products are there?", []),
        ("who lives in new zealand", ["'New Zealand' is a value of customers.country."]),
        ("Anyone from Germny?", ["'Germany' is a value of customers.country."]),
        ("Anyone from Asutria?", ["'Austria' is a value of customers.country."]),
        ("Find jorg o'neill", ["'Jörg O''Neill' is a value of customers.name."]),
        ("How many refunds?", ["'refunded' is a value of orders.status."]),
        (
            "Which customers bought toys?",
            [
                "'toys' is a value of products.category.",
                "Join on orders.buyer = customers.id.",
                "Join on orders.product_id = products.id.",
            ],
        ),
        ("Logins per plan", []),
        ("Which plan is free?", ["customers.plan is one of 'basic', 'pro'."]),
        ("Orders of yesterday", ["Today is 2026-03-31. Yesterday is 2026-03-30."]),
    ],
)
def test_hints_say_what_the_database_knows_of_a_question(format, question, hints):
    assert format.hints(question, TODAY) == hints


@pytest.mark.parametrize(
    ("question", "meaning"),
    [
        ("sales last month", " Last month is 2026-02-01 to 2026-02-28."),
        ("sales this week", " This week is 2026-03-30 to 2026-04-05."),
        ("Umsatz im letzten Quartal", " Letzten quartal is 2025-10-01 to 2025-12-31."),
        ("im Vorjahr", " Vorjahr is 2025."),
        ("in the past 30 days", " Past 30 days is 2026-03-01 to 2026-03-31."),
        ("the last 1 month", " Last 1 month is 2026-02-28 to 2026-03-31."),
        ("two weeks ago", ""),
        ("vor 3 Tagen", ""),
        ("the last order of each month in 2025", None),
    ],
)
def test_only_a_relative_time_gets_todays_date(question, meaning):
    expected = None if meaning is None else f"Today is 2026-03-31.{meaning}"
    assert date_hint(question, TODAY) == expected


def test_hints_leave_the_system_prompt_alone_and_stay_within_the_budget(path):
    def prompter(limit=1024, **options):
        spec = AgentSpec(output="sql", database=path, max_prompt_tokens=limit)
        return Prompter("a", spec, TokenEstimator(), today=lambda: TODAY, **options)

    question, roomy = "Refunds of today", prompter()
    prompt = roomy.prompt(question)
    assert prompt.system == roomy.prompt("Anything").system
    assert (
        prompt.question
        == f"Today is 2026-03-31.\n'refunded' is a value of orders.status.\n{question}"
    )
    assert "refunded" not in prompter(shows_data=False).prompt(question).question
    tight = prompter(roomy.tokens.count_prompt(prompt) - 1)
    assert tight.prompt(question).question == question


def test_values_are_read_again_when_they_are_old_and_secrets_never(format, path, monkeypatch):
    change(path, "CREATE TABLE users (password); INSERT INTO users VALUES ('Portugal')")
    assert format.hints("Portugal", TODAY) == []
    change(path, "UPDATE customers SET country = 'Portugal' WHERE id = 1")
    monkeypatch.setattr("habitd.daemon.outputs.sql_values.FRESH_SECONDS", 0.2)
    deadline = time.monotonic() + 30
    while not format.hints("Portugal", TODAY) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert format.hints("Portugal", TODAY) == ["'Portugal' is a value of customers.country."]


@pytest.mark.parametrize("test", ["grade = 'a-'", "grade = 'A+' OR mark = 'A+'"])
def test_a_text_keeps_its_signs_and_a_spelling_that_one_column_has(format, path, test):
    change(path, "CREATE TABLE exams (grade, mark); INSERT INTO exams VALUES ('A+', 'a+')")
    query = Text(f"SELECT * FROM exams WHERE {test}")
    assert format.repair("", query, []) == query


def test_a_locked_database_still_guides(format, path):
    hints = format.hints("Refunds", TODAY)
    with closing(sqlite3.connect(path)) as owner:
        owner.execute("BEGIN EXCLUSIVE")
        assert hints and format.hints("Refunds", TODAY) == hints
        assert not admits(format, "SELECT revenue FROM orders")


async def test_an_answer_gets_its_missing_join_and_the_databases_spelling(open_core, models, path):
    models.policy.script = lambda prompt: ["SELECT id FROM orders WHERE country = 'new zealand'"]
    async with open_core(agents={"a": {"output": "sql", "database": path}}) as core:
        assert (await ask(core, "Orders from new zealand"))["output"] == (
            "SELECT orders.id FROM orders JOIN customers ON orders.buyer = customers.id"
            " WHERE customers.country = 'New Zealand'"
        )
