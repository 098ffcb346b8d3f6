import json

import pytest

from habitd.daemon.tasks.preview import first_rows


def test_it_gives_the_first_rows_and_says_whether_there_are_more(shop):
    assert first_rows(shop, "SELECT item, amount AS n FROM stock", 2) == {
        "columns": ["item", "n"],
        "rows": [["bolts", 417], ["nuts", 3]],
        "more": True,
        "error": None,
    }
    assert not first_rows(shop, "SELECT * FROM stock", 4)["more"]


def test_each_cell_is_short_and_safe_json(shop):
    query = "SELECT x'00ff', 1e999, 9007199254740993, NULL, 0.5, hex(zeroblob(5000))"
    [row] = json.loads(json.dumps(first_rows(shop, query)["rows"], allow_nan=False))
    assert row == ["<2 bytes>", "inf", "9007199254740993", None, 0.5, "0" * 200 + "…"]


@pytest.mark.parametrize("query", ["DELETE FROM stock", "SELECT nope", "SELECT 1; SELECT 2"])
def test_a_faulty_query_gives_its_error_and_changes_nothing(shop, query):
    assert "SQLite says" in first_rows(shop, query)["error"]
    assert len(first_rows(shop, "SELECT * FROM stock")["rows"]) == 4


def test_a_missing_database_is_an_error_too(tmp_path):
    assert "cannot read" in first_rows(tmp_path / "none.sqlite", "SELECT 1")["error"]
