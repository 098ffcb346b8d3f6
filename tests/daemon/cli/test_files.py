import csv
import json

import pytest
import yaml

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
    ("agent", "taught"), [("a", NASTY), ("j", {"one": {"n": 1}, "two": "=text"})]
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
