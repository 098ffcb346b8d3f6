import json
import sys
from importlib.metadata import version


def test_forget_shows_first_and_erases_only_on_a_yes(habitd, monkeypatch):
    habitd("ask", "a", "hello", "--id", 1, "--subject", "s")
    assert "tasks: 1 (1)" in habitd("forget", "--subject", "s", as_json=False)
    assert not habitd("forget", "--subject", "s")["erased"]
    assert "nothing was erased" in habitd("forget", "--subject", "S", "--yes", as_json=False)
    assert "just one" in habitd("forget", "--yes", status=2, as_json=False)
    monkeypatch.setattr(sys.stdin, "isatty", lambda: True)
    for reply, status, left in [("n", 1, 1), ("y", 0, 0)]:
        monkeypatch.setattr("builtins.input", lambda *_, reply=reply: reply)
        monkeypatch.setattr("typer._click.termui.visible_prompt_func", input)
        habitd("forget", "--id", 1, status=status, as_json=False)
        assert habitd("status")["agents"]["a"]["tasks"] == left
    assert habitd("verify")["ok"]


def test_export_has_every_event_and_nothing_that_was_erased(habitd, tmp_path):
    for id in (1, 2):
        habitd("ask", "a", f"Zoë {id}", "--id", id)
    habitd("forget", "--id", 1, "--yes")
    events = habitd("export", file := tmp_path / "log.jsonl")["events"]
    lines = [json.loads(line) for line in file.read_text().splitlines()]
    assert lines == habitd("export")
    assert [line["seq"] for line in lines] == [*range(1, events + 1)]
    assert [one["payload"] and one["payload"]["input"] for one in lines[0:4:2]] == [None, "Zoë 2"]
    assert "data folder" in habitd("export", tmp_path / "data" / "log.sqlite", status=1)["error"]


def test_backup_and_restore(habitd, tmp_path):
    file = tmp_path / "b.zip"
    assert "no log" in habitd("backup", file, status=1)["error"]
    habitd("feedback", "a", habitd("ask", "a", "hello")["id"], "--expected", "hi")
    events = habitd("backup", file)["events"]
    other = ("--data-dir", tmp_path / "other")
    assert habitd(*other, "restore", file) == {"events": events, "problems": []}
    assert habitd(*other, "ask", "a", "hello")["output"] == "hi"


def test_forget_takes_several_subjects(habitd):
    for subject in "stu":
        habitd("ask", "a", "hello", "--id", subject, "--subject", subject)
    done = habitd("forget", "--subject", "s", "--subject", "u", "--yes")
    assert done["agents"]["a"]["tasks"] == ["s", "u"]
    assert "retention.days" in habitd("forget", "--expired", status=1)["error"]


def test_the_version_is_printed(habitd):
    assert habitd("--version", as_json=False) == f"habitd {version('habitd')}\n"
