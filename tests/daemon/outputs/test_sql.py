import sqlite3
from contextlib import closing

import pytest

from habitd.daemon.outputs.base import Invalid
from habitd.daemon.outputs.sql import Database, SqlFormat
from habitd.store.events import Imported
from habitd.store.outputs import Text
from tests.support.driving import ask, teach

COUNTING = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) "
ENDLESS = [COUNTING + "SELECT max(i) FROM n", COUNTING + "SELECT i FROM n"]
GOOD = "SELECT item FROM stock"


@pytest.fixture(autouse=True)
def _short_limit(monkeypatch):
    monkeypatch.setattr("habitd.daemon.outputs.sql.SECONDS", 0.3)


@pytest.mark.parametrize("database", ["none", "open", "locked"])
@pytest.mark.parametrize(
    "query",
    [
        "DROP TABLE stock",
        "/* SELECT */ dRoP table stock",
        "-- SELECT\nDELETE FROM stock",
        "SELECT 1; SELECT 2",
        "SELECT ';' /* ' */; DROP TABLE stock -- '",
        "SELECT 1 DROP TABLE stock",
        "PRAGMA table_info(stock)",
        "ATTACH ':memory:' AS other",
        "VACUUM",
        "QUERY PLAN SELECT 1",
        "WITH old AS (SELECT 1) delete FROM stock",
        "WITH old AS (SELECT 1) REPLACE INTO stock VALUES (1, 2)",
        "WITH gone AS (UPDATE stock SET amount = 0 RETURNING *) SELECT * FROM gone",
        "SELECT * INTO copy FROM stock",
        "-- nothing",
        ";",
    ],
)
def test_only_one_query_that_reads_is_an_answer(shop, database, query):
    format = SqlFormat(None if database == "none" else Database(shop))
    with closing(sqlite3.connect(shop)) as owner:
        owner.execute("BEGIN EXCLUSIVE" if database == "locked" else "BEGIN")
        with pytest.raises(Invalid, match="one query that only reads"):
            format.check(Text(query))


@pytest.mark.parametrize(
    "query",
    [
        "-- don't delete\nsElEcT 1; -- done; really",
        "SELECT 'it''s; DROP TABLE t', \"delete\", `update`, [into], t.update, updated FROM t",
        "SELECT replace(a, 'x', 'y'), INSERT(a, 1, 2, 'z') FROM t",
        "(SELECT a::text FROM t WHERE b ILIKE $1) UNION (SELECT 'x')",
        COUNTING + "SELECT i FROM n LIMIT 3",
    ],
)
def test_a_query_of_any_dialect_passes_without_a_database(query):
    assert SqlFormat(None).check(Text(query)) == Text(query)


@pytest.mark.parametrize("query", ENDLESS)
async def test_running_a_taught_query_shows_that_it_is_endless(open_core, shop, query):
    async with open_core(agents={"a": {"output": "sql", "database": shop}}) as core:
        agent = core.agents["a"]
        await agent.check_by_running(Text(GOOD))
        with pytest.raises(Invalid, match="past the limit"):
            await agent.check_by_running(Text(query))
        with closing(sqlite3.connect(shop)) as owner:
            owner.execute("BEGIN EXCLUSIVE")
            await agent.check_by_running(Text(query))


@pytest.mark.parametrize(
    ("query", "connected"), [("DROP TABLE stock", False), ("SELECT gone FROM stock", True)]
)
async def test_a_bad_query_in_an_old_log_is_not_served(open_core, models, shop, query, connected):
    table = {"output": "sql"} | ({"database": shop} if connected else {})
    models.policy.script = lambda prompt: [query, GOOD] if query in prompt else [GOOD]
    async with open_core(agents={"a": table}) as core:
        await core.log.append(Imported(agent="a", id="old", input="list it", expected=query))
        for input in ("list it", "list it all"):
            assert (await ask(core, input))["output"] == GOOD


async def test_a_taught_query_is_served_after_it_has_grown_slow(open_core, shop, monkeypatch):
    slow, agents = COUNTING + "SELECT i FROM n LIMIT 5000", {"output": "sql", "database": shop}
    async with open_core(agents={"a": agents}) as core:
        assert (await teach(core, {"count": slow})).imported == 1
    monkeypatch.setattr("habitd.daemon.outputs.sql.SECONDS", 0)
    async with open_core(agents={"a": agents}) as core:
        assert (await ask(core, "count"))["output"] == slow
