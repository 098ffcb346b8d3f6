import csv
import json
import signal
import stat

import pytest
import yaml

from habitd.daemon.tasks.intake import Intake
from tests.support.scripted import write_rows

NASTY = {"=SUM(A1)": "-5", "'=quoted": "a;@b", 'two\nlines, "é"': "+1"}
NASTY["a call"] = {"name": "on", "arguments": {"room": "hall"}}


def test_a_dry_run_stores_nothing_and_a_second_import_adds_nothing(habitd, tmp_path):
    (file := tmp_path / "a.csv").write_text("Text;Topic;Who\nhello;hi;ann\nhello;hi;ann\nlone;;\n")
    command = ("import", "a", file, "--input", "text", "--expected", "topic", "--subject", "who")
    plan = habitd(*command, "--dry-run")
    assert plan.pop("preview")[0] == {
        "line": 2,
        "input": "hello",
        "expected": "hi",
        "subject": "ann",
    }
    assert habitd("status")["events"] == 0
    assert habitd(*command) == plan
    assert (plan["imported"], plan["duplicates"], plan["errors"][0]["line"]) == (1, 1, 4)
    assert habitd(*command)["imported"] == 0


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl"])
@pytest.mark.parametrize(
    ("agent", "taught"),
    [
        ("a", NASTY),
        ("j", {"one": {"n": 1}, "two": "=text"}),
        ("a", {"both": [{"name": name, "arguments": {"n": 1}} for name in ("on", "off")]}),
    ],
)
def test_a_dataset_reads_back_the_same_and_runs_no_formula(habitd, tmp_path, name, agent, taught):
    rows = ({"input": text, "expected": answer} for text, answer in taught.items())
    habitd("import", agent, write_rows(tmp_path / "in.jsonl", rows))
    file = tmp_path / name
    assert habitd("dataset", agent, file) == {"rows": len(taught)}
    assert habitd("import", agent, file)["duplicates"] == len(taught)
    if name == "out.csv":
        with file.open(encoding="utf-8-sig", newline="") as saved:
            assert not [c for row in csv.reader(saved) for c in row if c.startswith(tuple("=+-@"))]


def test_preferences_pair_a_correction_with_what_it_corrected(habitd, tmp_path):
    for text, expected in [("hello", "hi"), ("what", "no idea")]:
        habitd("feedback", "a", habitd("ask", "a", text)["id"], "--expected", expected)
    habitd("dataset", "a", file := tmp_path / "out.jsonl", "--format", "preference")
    pair = json.loads(file.read_text())
    assert pair["input"]["messages"][-1] == {"role": "user", "content": "hello"}
    assert [pair[f"{key}preferred_output"][0]["content"] for key in ("", "non_")] == [
        "hi",
        "no idea",
    ]


def test_skills_come_in_and_go_out_and_no_script_runs(habitd, tmp_path):
    texts = {
        "refunds": "---\r\nname: refunds\r\ndescription: Owed\r\n---\r\nAsk for the order.",
        "broken": "No front matter",
        "long": f"---\nname: long\ndescription: x\n---\n{'word ' * 999}",
    }
    for name, text in texts.items():
        (folder := tmp_path / "in" / name).mkdir(parents=True)
        (folder / "SKILL.md").write_text(text, encoding="utf-8-sig")
        (folder / "run.sh").write_text(f"touch {tmp_path}/ran")
    plan, tally = (habitd("import", "a", tmp_path / "in", *flag) for flag in (["--dry-run"], []))
    assert plan == tally
    assert (tally["imported"], [error["file"].split("/")[-2] for error in tally["errors"]]) == (
        1,
        ["broken", "long"],
    )
    habitd("memory", "add", "a", "Zoë: says\n---\nno")
    assert habitd("knowledge", "export", "a", tmp_path / "out", "--skills") == {"exported": 2}
    for file in (tmp_path / "out").glob("*/SKILL.md"):
        assert next(yaml.safe_load_all(file.read_text()))["name"] == file.parent.name
    assert habitd("import", "a", tmp_path / "out")["duplicates"] == 2
    assert not (tmp_path / "ran").exists()


def test_the_peft_folder_names_its_base_and_no_path_of_this_machine(habitd, tmp_path, models):
    assert (
        "serves no adapter" in habitd("adapter", "export", "a", tmp_path / "out", status=1)["error"]
    )
    models.teaches = answer = '{"base_model_name_or_path": "/cache"}'
    rows = ({"input": f"question {n}", "expected": answer} for n in range(60))
    habitd("import", "a", write_rows(tmp_path / "in.jsonl", rows))
    habitd("train", "a")
    assert len(habitd("adapter", "export", "a", tmp_path / "out")["files"]) == 2
    assert "ibm-granite/" in (tmp_path / "out" / "adapter_config.json").read_text()
    assert "not empty" in habitd("adapter", "export", "a", tmp_path / "out", status=1)["error"]


def test_the_latest_file_wins_and_a_file_at_odds_with_itself_imports_once(habitd, tmp_path):
    def imported(*rows):
        rows = ({"input": text, "expected": answer} for text, answer in rows)
        return habitd("import", "a", write_rows(tmp_path / "in.jsonl", rows))["imported"]

    for answer in "ABA":
        assert imported(("hat", answer)) == 1
        assert habitd("ask", "a", "hat")["output"] == answer
    far_apart = [("hat", "C"), *((f"row {n}", "x") for n in range(150)), ("hat", "A")]
    assert [imported(*far_apart), imported(*far_apart)] == [152, 0]
    assert habitd("ask", "a", "hat")["output"] == "A"


def test_each_record_of_an_array_on_one_line_counts(habitd, tmp_path):
    bad = [
        {"input": "a"},
        7,
        {"input": " ", "expected": "x"},
        *[{"input": "b", "expected": []}] * 2,
    ]
    skipped = {"input": "c", "expected": "x", "reward": 0}
    (file := tmp_path / "a.json").write_text(
        json.dumps([*bad, skipped, {"input": "d", "expected": 1}])
    )
    plan = habitd("import", "a", file, "--dry-run")
    assert (plan["imported"], plan["rejected"], plan["skipped"]) == (1, 5, 1)
    assert [error["error"][:8] for error in plan["errors"]] == [f"record {n}" for n in range(1, 6)]
    assert plan["preview"] == [{"line": 1, "input": "d", "expected": "1", "subject": None}]


@pytest.mark.parametrize("command", ["import", "learn", "eval"])
def test_each_command_takes_an_encoding_and_says_how_it_read(habitd, tmp_path, command):
    (file := tmp_path / "a.csv").write_text("a,b,expected\nŁ,ż,x\n", encoding="cp1250")
    flags = ("--input", "a", "--input", "b", "--encoding", "cp1250")
    said = habitd(command, "a", file, *flags, as_json=False)
    assert 'Read the text as cp1250.\nTook "a", "b" as the input.' in said
    file.write_text("input,expected,reward\na,b,0\n")
    assert "skipped because" in habitd(command, "a", file, as_json=False, status=1)


def test_an_object_gets_the_answer_that_its_columns_were_imported_with(habitd, tmp_path):
    (file := tmp_path / "a.csv").write_text("Title,Body,expected\nHat,Too big,returns\n")
    flags = ("--input", "title", "--input", "body", "--fields")
    assert habitd("import", "a", file, *flags)["imported"] == 1
    asked = habitd("ask", "a", '{"body": "Too big", "title": "Hat"}', "--fields")
    why = habitd("why", "a", asked["id"])
    assert (why["input"], why["output"]) == ("body: Too big\ntitle: Hat", "returns")
    assert why["route"] == "remembered"
    assert "JSON object" in habitd("ask", "a", "[1]", "--fields", status=1)["error"]


def test_a_long_input_is_answered_and_why_says_what_was_left_out(habitd, tmp_path):
    text = " ".join(f"word{n}" for n in range(3000))
    (file := tmp_path / "a.csv").write_text(f"input,expected\n{text} hat,x\n{text} cap,y\n")
    assert habitd("import", "a", file)["imported"] == 2
    asked = habitd("ask", "a", text)
    why = habitd("why", "a", asked["id"])
    assert (why["input"], why["error"]) == (text, None)
    own, *examples = why["left_out"]
    assert own["of"] == "input"
    assert 0 < own["start"] < own["end"] < len(text)
    assert {gap["of"] for gap in examples} == {*asked["memories"]} != set()
    said = habitd("why", "a", asked["id"], as_json=False)
    assert f"characters {own['start'] + 1} to {own['end']} of the input." in said


def test_ctrl_c_says_how_many_rows_were_kept(habitd, tmp_path, monkeypatch):
    examples = Intake.examples

    async def interrupted(self, agent, rows, **how):
        if rows[0]["input"] == "row 100":
            signal.raise_signal(signal.SIGINT)
        return await examples(self, agent, rows, **how)

    monkeypatch.setattr(Intake, "examples", interrupted)
    rows = ({"input": f"row {n}", "expected": "x"} for n in range(350))
    said = habitd("import", "a", write_rows(tmp_path / "in.jsonl", rows), as_json=False, status=130)
    assert "200 of 350 rows were kept" in said
    assert habitd("status")["agents"]["a"]["graded"] == 200


def test_only_the_owner_reads_what_is_written(habitd, tmp_path):
    rows = write_rows(tmp_path / "in.jsonl", [{"input": "a", "expected": "b"}])
    habitd("memory", "add", "a", "Be brief")
    for command in ("dataset a", f"eval a {rows} --save", "knowledge export a"):
        (file := tmp_path / "out").touch()
        file.chmod(0o644)
        habitd(*command.split(), file)
        assert stat.S_IMODE(file.stat().st_mode) == 0o600, command
    habitd("knowledge", "export", "a", tmp_path / "skills", "--skills")
    modes = [stat.S_IMODE(one.stat().st_mode) for one in (tmp_path / "skills").rglob("*")]
    assert sorted(modes) == [0o600, 0o700]
