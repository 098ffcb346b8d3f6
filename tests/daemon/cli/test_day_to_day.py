"""`last`, a query's rows, and `eval --holdout`."""

import json

import pytest

from tests.support.scripted import write_rows


@pytest.fixture(autouse=True)
def _agents(habitd, tmp_path, shop):
    with (tmp_path / "config.toml").open("a") as config:
        config.write(
            "\n[agents.q]\noutput = 'sql'\ndatabase = 'shop.sqlite'\n[agents.l]\noutput = 'label'"
        )


def test_last_is_the_latest_answer_unless_a_task_has_that_id(habitd):
    assert "answered nothing yet" in habitd("why", "a", "last", status=1)["error"]
    habitd("ask", "a", "one", "--id", "first")
    habitd("ask", "a", "two", "--id", "second")
    assert habitd("feedback", "a", "last", "--expected", "2")["id"] == "second"
    assert habitd("why", "a", "last")["expected"] == "2"
    habitd("ask", "a", "three", "--id", "last")
    habitd("ask", "a", "four")
    assert habitd("why", "a", "last")["input"] == "three"


def test_a_query_and_its_correction_show_their_rows(habitd, models):
    models.policy.says = ["SELECT item FROM stock WHERE amount > 400"]
    result = habitd("ask", "q", "what is plenty?")
    assert result["output"] == models.policy.says[0]
    assert result["preview"] == {
        "columns": ["item"],
        "rows": [["bolts"]],
        "more": False,
        "error": None,
    }
    told = habitd(
        "feedback",
        "q",
        "last",
        "--expected",
        "SELECT item FROM stock WHERE amount = 9",
        as_json=False,
    )
    assert "wing nuts" in told and "bolts" not in told
    assert (
        habitd("ask", "q", "what is plenty?", "--id", result["id"])["preview"] == result["preview"]
    )
    models.policy.says = ["SELECT item FROM stock WHERE 0"]
    assert "finds no rows" in habitd("ask", "q", "what is gone?", as_json=False)
    assert "preview" not in habitd("ask", "a", "hello")


def test_an_endless_query_is_not_taught(habitd, models, tmp_path, monkeypatch):
    monkeypatch.setattr("habitd.daemon.outputs.sql.SECONDS", 0.05)
    endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT max(i) FROM n"
    models.policy.says = ["SELECT 1"]
    habitd("ask", "q", "count")
    assert "limit" in habitd("feedback", "q", "last", "--expected", endless, status=1)["error"]
    rows = write_rows(tmp_path / "rows.jsonl", [{"input": "count", "expected": endless}])
    assert habitd("import", "q", rows, status=1)["rejected"] == 1


def test_holdout_hides_the_tasks_that_it_scores_and_has_a_row_for_each_label(
    habitd, models, tmp_path
):
    assert "no held-out task" in habitd("eval", "l", "--holdout", status=1)["error"]
    rows = ({"input": f"ticket {n}", "expected": "odd" if n % 2 else "even"} for n in range(100))
    habitd("import", "l", file := write_rows(tmp_path / "rows.jsonl", rows))
    models.policy.says = ["odd"]

    report = habitd("eval", "l", "--holdout", "--arms", "served", "--save", tmp_path / "scores")
    assert report["rows"] == habitd("status")["agents"]["l"]["held_out"] > 5
    odd, even = (report["arms"]["served"]["labels"][name] for name in ("odd", "even"))
    assert (odd["correct"], odd["precision"]) == (1, odd["rows"] / report["rows"])
    assert even == {
        "rows": report["rows"] - odd["rows"],
        "correct": 0,
        "precision": None,
        "mistaken_for": "odd",
    }
    saved = [json.loads(line) for line in (tmp_path / "scores").read_text().splitlines()]
    assert {score["route"] for score in saved} == {"full"}
    assert "mistaken for" in habitd("eval", "l", "--holdout", "--limit", 4, as_json=False)

    assert (
        habitd("eval", "l", file, "--arms", "served", "--limit", 9)["arms"]["served"]["correct"]
        == 1
    )
    for arguments in ((), (file, "--holdout")):
        assert "either" in habitd("eval", "l", *arguments, status=2, as_json=False)
