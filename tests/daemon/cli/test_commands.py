"""The real command line, on scripted models."""

import asyncio
import json
import sqlite3
import sys
from contextlib import closing

import pytest

from habitd.daemon.config.load import load
from habitd.daemon.server.app import Core
from habitd.daemon.server.serve import serving
from tests.support.pupil import PARCELS
from tests.support.scripted import write_rows


@pytest.fixture
def rows(tmp_path):
    made = ({"input": f"question {n}", "expected": "yes"} for n in range(60))
    return write_rows(tmp_path / "rows.jsonl", made)


def test_ask_and_correct(habitd, tmp_path):
    assert str(tmp_path / "data") in habitd("ask", "a", "hello", "--id", 1, as_json=False)
    habitd("feedback", "a", 1, "--expected", "[hi]\x1b[2J")
    assert habitd("ask", "a", "hello", as_json=False).startswith("[hi]\\x1b[2J\n")
    habitd("feedback", "j", habitd("ask", "j", "hello", status=1)["id"], "--expected", '{"n": 1}')
    assert habitd("ask", "j", "hello")["output"] == {"n": 1}


def test_what_the_locale_cannot_spell_is_escaped(habitd):
    habitd("feedback", "a", habitd("ask", "a", "who")["id"], "--expected", "Zoë")
    sys.stdout.reconfigure(encoding="ascii")
    assert habitd("ask", "a", "who", as_json=False).startswith("Zo\\xeb\n")


def test_evolve_and_move_the_knowledge(habitd, pupil, tmp_path):
    made = ({"input": text, "expected": answer} for text, answer in PARCELS.items())
    habitd("import", "a", write_rows(tmp_path / "parcels.jsonl", made))
    assert "adopted nothing yet" in habitd("knowledge", "list", "a", as_json=False)
    assert "and adopted 1." in habitd("evolve", "a", "--minutes", 1, as_json=False)
    [version] = habitd("knowledge", "list", "a")
    assert version["adopted"][0] in habitd("knowledge", "list", "a", as_json=False)
    assert habitd("knowledge", "export", "a", file := tmp_path / "k.json") == {"exported": 1}
    elsewhere = ("--data-dir", tmp_path / "elsewhere")
    assert habitd(*elsewhere, "knowledge", "import", "a", file)["imported"] == 1
    assert habitd(*elsewhere, "ask", "a", "parcel 900")["output"] == "depot 900"
    assert "rewards: skipped, no" in habitd("train", "a", as_json=False)


def test_import_train_eval_and_roll_back(habitd, rows, tmp_path):
    assert habitd("import", "a", rows, "--limit", 50)["imported"] == 50
    assert habitd("import", "a", rows, "--limit", 50)["duplicates"] == 50
    assert habitd("train", "a").keys() >= {"promoted", "adapter", "fixed", "broke", "reason"}
    report = habitd("eval", "a", rows, "--save", tmp_path / "scores.jsonl")
    correct = {arm: figures["correct"] for arm, figures in report["arms"].items()}
    assert correct == {"base": 0, "neighbour": 1, "memory": 50 / 60, "adapter": 1, "served": 1}
    assert len((tmp_path / "scores.jsonl").read_text().splitlines()) == 5 * 60
    assert "serving" in habitd("adapter", "list", "a", as_json=False)
    assert habitd("adapter", "rollback", "a") == {"rolled_back": "v1", "adapter": None}
    with closing(sqlite3.connect(tmp_path / "data" / "log.sqlite")) as db, db:
        db.execute("UPDATE tasks SET expected = '{broken'")
    assert "run `habitd rebuild`" in habitd("verify", status=1)["problems"][0]
    assert habitd("rebuild")["interactions"] == 50
    assert habitd("adapter", "list", "a")[0]["state"] == "rolled back"
    assert habitd("verify")["ok"]


@pytest.mark.parametrize(("feedback", "curve"), [("expected", [0, 1]), ("reward", [0, 0])])
def test_learn_reveals_the_answer_only_if_told_to(habitd, tmp_path, feedback, curve):
    twice = write_rows(tmp_path / "twice.jsonl", [{"input": "hello", "expected": "hi"}] * 2)
    assert habitd("learn", "a", twice, "--feedback", feedback)["curve"] == curve


def test_bad_rows_are_listed_by_line_and_the_rest_is_kept(habitd, tmp_path):
    lines = ['{"input": "a", "expected": "b"}', "", "{broken", '{"input": "c", "expected": []}']
    (tmp_path / "mixed.jsonl").write_text("\r\n".join(lines), encoding="utf-16")
    tally = habitd("import", "a", tmp_path / "mixed.jsonl")
    assert (tally["imported"], tally["rejected"]) == (1, 2)
    assert [error["line"] for error in tally["errors"]] == [3, 4]


def test_eval_reports_the_metric(habitd, models, tmp_path):
    models.policy.says, saved = ["ab"], tmp_path / "scores.jsonl"
    rows = [{"input": text, "expected": text} for text in ("ab", "ac")]
    command = "eval", "a", write_rows(tmp_path / "two.jsonl", rows), "--arms", "base"
    report = habitd(*command, "--save", saved)
    arm = report["arms"]["base"]
    assert (report["metric"], arm["correct"], arm["mean"]) == ("chrf", 0.5, 0.625)
    assert 0 < arm["mean_low"] < 0.625 < arm["mean_high"] <= 1
    assert [json.loads(line)["value"] for line in saved.read_text().splitlines()] == [1, 0.25]
    assert all(text in habitd(*command, as_json=False) for text in ("mean chrf", "0.625"))


@pytest.mark.parametrize("feedback", ["expected", "reward"])
def test_learn_never_verifies_an_answer_that_is_only_close(habitd, models, tmp_path, feedback):
    models.policy.says = ["It ships on Monday."]
    rows = write_rows(
        tmp_path / "one.jsonl", [{"input": "when?", "expected": "It ships on Sunday."}]
    )
    assert habitd("learn", "a", rows, "--feedback", feedback)["correct"] == 0
    models.policy.says.append("No idea.")
    assert habitd("ask", "a", "when?")["output"] != "It ships on Monday."


def test_mistakes_are_named(habitd, rows, tmp_path):
    (tmp_path / "rows.csv").write_text("text,label\nhello,hi\n")
    for arguments, cause in [
        (("verify",), "there is no log"),
        (("ask", "b", "hello"), "unknown agent"),
        (("feedback", "a", "7", "--reward", 1), "unknown id"),
        (("feedback", "a", "7", "--reward", 2), "from 0 to 1"),
        (("import", "a", "missing.jsonl"), "cannot read missing.jsonl"),
        (("import", "a", tmp_path / "rows.csv"), "with --input"),
        (("feedback", "j", "7", "--expected", "{n: 1}"), "--expected must be JSON"),
        (("eval", "a", rows, "--arms", "best"), "unknown arm"),
        (("adapter", "rollback", "a"), "none to roll back"),
    ]:
        assert cause in habitd(*arguments, status=1)["error"]


async def test_a_command_goes_through_the_running_daemon(habitd):
    async with Core.open(load()) as core, serving(core):
        await asyncio.to_thread(habitd, "ask", "a", "hello")
        assert (await asyncio.to_thread(habitd, "status"))["running"]
        assert core.reader.counts("a").tasks == 1
    assert not (await asyncio.to_thread(habitd, "status"))["running"]


def test_memory_is_added_listed_retired_and_restored(habitd):
    tip = habitd("memory", "add", "a", "be [brief]")
    assert (tip["level"], tip["value"], tip["state"]) == ("tip", None, "live")
    assert habitd("memory", "pin", "a", tip["id"])["pinned"]
    assert "unmeasured" in habitd("memory", "list", "a", as_json=False)
    assert habitd("memory", "retire", "a", tip["id"])["state"] == "retired"
    assert habitd("memory", "list", "a") == []
    assert habitd("memory", "restore", "a", tip["id"])["state"] == "live"
    assert habitd("memory", "maintain", "a")["retired"] == 0
    assert "unknown memory" in habitd("memory", "show", "j", tip["id"], status=1)["error"]
    assert "unknown memory" in habitd("memory", "pin", "a", "m" + "9" * 30, status=1)["error"]
    assert "empty" in habitd("memory", "add", "a", " ", status=1)["error"]
    assert "does not fit" in habitd("memory", "add", "a", "x" * 2000, status=1)["error"]


def test_why_leads_to_the_memories_their_feedback_and_the_adapter(habitd, rows):
    habitd("import", "a", rows)
    habitd("train", "a")
    habitd("ask", "a", "what do I drink", "--id", "first")
    habitd("feedback", "a", "first", "--expected", "tea", "--comment", "never coffee")
    habitd("ask", "a", "what do I drink now", "--id", "second")
    trace = habitd("why", "a", "second")
    assert (trace["output"], trace["adapter"]["adapter"]) == ("yes", "v1")
    behind = {m["level"] for m in trace["memories"] if m["sources"][0]["comment"] == "never coffee"}
    assert behind == {"trajectory", "tip"}
    assert 'expected "tea"' in habitd("why", "a", "second", as_json=False)
    assert "unknown id" in habitd("why", "a", "third", status=1)["error"]


def test_learning_from_reward_never_reveals_the_answer(habitd, tmp_path, models):
    models.policy.says = ["tea"]
    made = [{"input": "drink", "expected": "tea"}, {"input": "food", "expected": "swordfish"}]
    habitd("learn", "a", write_rows(tmp_path / "two.jsonl", made), "--feedback", "reward")
    assert [entry["text"] for entry in habitd("memory", "list", "a")] == ["drink"]
    stored = (path.read_bytes() for path in (tmp_path / "data").rglob("*") if path.is_file())
    assert not any(b"swordfish" in content for content in stored)


def test_practice_invents_lists_and_trains(habitd, tmp_path, shop, models):
    with (tmp_path / "config.toml").open("a") as settings:
        settings.write(f"\n[agents.s]\noutput = 'sql'\ndatabase = '{shop}'")
    assert "cannot practise" in habitd("practice", "a", status=1)["error"]
    report = habitd("practice", "s", "--no-train")
    listed = habitd("memory", "list", "s", "--invented")
    assert (len(listed), report["adapter"]) == (report["invented"], None)
    assert "invented in practice" in habitd("memory", "show", "s", listed[0]["id"], as_json=False)

    rows = ({"input": f"question {n}", "expected": "SELECT 1"} for n in range(30))
    habitd("import", "s", write_rows(tmp_path / "rows.jsonl", rows))
    models.teaches = "SELECT 1"
    assert "v1 is now served" in habitd("practice", "s", "--minutes", 2, as_json=False)
    assert 1 < models.jobs[0].recipe.minutes < 2


def test_reward_alone_finds_an_answer_in_further_tries(habitd, tmp_path, models):
    rows = write_rows(tmp_path / "rows.jsonl", [{"input": "which?", "expected": "c"}])
    models.policy.says = ["a", "b", "c"]
    report = habitd("learn", "a", rows, "--feedback", "reward", "--tries", 5)
    assert (report["correct"], report["solved"]) == (0, 1)
    assert habitd("status")["agents"]["a"]["graded"] == 3
    assert "--feedback reward" in habitd("learn", "a", rows, "--tries", 2, status=2, as_json=False)


def test_a_rule_is_tried_added_named_by_why_edited_and_kept(habitd, models):
    models.policy.says = ["Ugh, no."]
    habitd("ask", "a", "late?", "--id", "old")
    tried = habitd("memory", "add", "a", "Never write 'Ugh'", "--dry-run", as_json=False)
    assert "This changes 1 of your 1 answers" in tried
    assert habitd("memory", "list", "a", "--level", "rule") == []

    habitd("ask", "a", "why?", "--id", "t")
    assert "late?" in habitd("feedback", "a", "t", "--comment", "Never write 'Ugh'", as_json=False)
    assert habitd("ask", "a", "when?")["output"] == "No."
    assert '(rule, live): Always: never write "Ugh"' in habitd("why", "a", "last", as_json=False)

    [rule] = habitd("memory", "list", "a", "--level", "rule")
    new = habitd("memory", "edit", "a", rule["id"], "Say 'Oh' instead of 'Ugh'")["id"]
    assert f"--keep {new}" in habitd("forget", "--id", "t", as_json=False)
    habitd("forget", "--id", "t", "--keep", new, "--yes")
    assert habitd("ask", "a", "how?")["output"] == "Oh, no."
