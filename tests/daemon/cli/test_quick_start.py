import json

import pytest

from habitd.daemon.cli import quick_start
from habitd.daemon.config.load import load
from habitd.daemon.models.coverage import MULTILINGUAL
from habitd.daemon.models.embedder import OnnxEmbedder
from tests.support.scripted import write_rows

THINGS = ("lamp", "desk", "sofa", "chair", "shelf", "table", "rug", "bed", "mirror", "vase")
TICKETS = {f"invoice for my {one} charged twice": "billing" for one in THINGS} | {
    f"parcel with the {one} never came": "delivery" for one in THINGS
}
GERMAN = [{"input": "Wo bleibt denn mein Paket? Ich warte schon lange", "expected": "Versand"}]


def table(path, *lines):
    path.write_text("".join(";".join(cells) + "\n" for cells in lines))
    return path


@pytest.fixture
def tickets(tmp_path, models):
    models.policy.says = ["billing"]
    return table(tmp_path / "Sorted Mail.csv", ("Message", "Queue"), *TICKETS.items())


def test_one_command_makes_a_working_agent_and_a_second_changes_nothing(habitd, tickets, tmp_path):
    before = (config := tmp_path / "config.toml").read_text()
    report = habitd("init", "--from", tickets)
    assert (report["agent"], report["output"], report["imported"]) == ("sorted-mail", "label", 20)
    assert report["arms"]["neighbour"]["correct"] == 1
    assert report["arms"]["served"]["labels"].keys() == {"billing", "delivery"}
    assert (after := config.read_text()) != before
    assert after.startswith(before)

    asked = habitd("ask", "sorted-mail", "parcel with the rug never came")
    assert asked["output"] == "delivery"
    habitd("feedback", "sorted-mail", asked["id"], "--expected", "a new label")

    said = habitd("init", "--from", tickets, as_json=False)
    for part in ("Imported 0; 20 duplicates", "look-up", "habitd ask sorted-mail 'parcel with"):
        assert part in said
    assert config.read_text() == after


def test_it_says_how_many_rows_were_scored_and_by_what():
    assert quick_start.how_scored(30, 0).startswith("30 rows were scored, each by what")
    assert "30 by the agent as it is served, and 42 by an encoder" in quick_start.how_scored(72, 42)


def test_a_new_config_has_just_that_agent(habitd, tmp_path, monkeypatch):
    monkeypatch.setattr(quick_start, "_embedder_for", lambda rows: MULTILINGUAL)
    calls = [{"input": "dim it", "expected": {"name": "dim", "arguments": {"level": 3}}}]
    file, config = write_rows(tmp_path / "home.jsonl", calls), tmp_path / "new" / "config.toml"
    odd = 'Say "hi"\\1 \x7f\n[model]'
    report = habitd("--config", config, "init", "--from", file, "--instructions", odd)
    assert report["files"] == [str(config), str(config.with_name("home.tools.json"))]
    assert report["next"] == f"habitd --config {config} ask home 'dim it'"
    assert {name: one.instructions for name, one in load(config).agents.items()} == {"home": odd}
    assert load(config).model.embedder == MULTILINGUAL


def test_the_answers_may_come_first(habitd, tmp_path):
    turned = table(tmp_path / "t.csv", ("Queue", "Message"), *(p[::-1] for p in TICKETS.items()))
    assert 'Took "Queue" as the right answer.' in habitd("init", "--from", turned)["notices"]


def test_several_columns_make_a_record(habitd, tmp_path):
    lines = [("two on Monday", "Monday", "2"), ("just three", "", "3"), ("odd", "#N/A", "1")]
    file = table(tmp_path / "b.csv", ("input", "day", "people"), *lines, ("hello", "", ""))
    report = habitd("init", "--from", file, "--expected", "day", "--expected", "people")
    assert (report["imported"], [one["line"] for one in report["errors"]]) == (2, [4, 5])
    assert habitd("ask", "b", "just three")["output"] == {"people": "3"}
    assert [*json.loads((tmp_path / "b.schema.json").read_text())["properties"]] == [
        "day",
        "people",
    ]


def test_a_failure_leaves_every_file_as_it_was(habitd, tmp_path, tickets, shop):
    queries = write_rows(tmp_path / "q.jsonl", [{"input": "all", "expected": "SELECT * FROM x"}])
    (tmp_path / "q.schema.json").write_text("mine")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for cause, *flags in (
        ("no such table: x", queries, "--database", shop),
        ("cannot read the database", queries, "--database", tmp_path / "none.sqlite"),
        ("exists already", queries, "--output", "json"),
        ("must hold a list of tools", tickets, "--output", "tool_call"),
        ("choose another --agent", tickets, "--agent", "j"),
        ("letters, digits", tickets, "--agent", "../up"),
        ("leave out --broker", tickets, "--mosquitto"),
        ("name the right one with --input", tickets, "--input", "Body"),
    ):
        assert cause in habitd("init", "--from", *flags, status=1)["error"]
        assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_daemon_that_lacks_the_agent_must_be_reloaded(habitd, tickets, monkeypatch):
    as_at_its_start = load()
    monkeypatch.setattr("habitd.daemon.cli.options.settings", lambda context: as_at_its_start)
    assert "reload it" in habitd("init", "--from", tickets, status=1)["error"]
    assert "sorted-mail" in load().agents


@pytest.mark.model
def test_another_language_gets_another_embedder_or_advice(habitd, tickets, tmp_path, models):
    models.embedder.covers = OnnxEmbedder(load().model.embedder).covers
    german, new = write_rows(tmp_path / "de.jsonl", GERMAN), tmp_path / "new.toml"
    line = f'embedder = "{MULTILINGUAL}"'
    assert line in habitd("import", "a", german)["notices"][-1]
    assert line in habitd("init", "--from", german, as_json=False)
    english = habitd("import", "a", tickets, "--input", "Message", "--expected", "Queue")
    assert line not in english["notices"][-1]
    habitd("--config", new, "init", "--from", german)
    assert line in new.read_text()


def test_input_columns_may_stay_fields(habitd, tmp_path):
    file = table(tmp_path / "f.csv", ("Title", "Body", "expected"), ("Late", "No box", "delivery"))
    report = habitd("init", "--from", file, "--input", "Title", "--input", "Body", "--fields")
    assert report["next"] == "habitd ask f 'body: No box title: Late'"


def test_a_key_that_a_json_row_lacks_is_left_out(habitd, tmp_path):
    rows = [
        {"input": "to Rome", "city": "Rome"},
        {"input": "Oslo today", "city": "Oslo", "day": "1"},
    ]
    file = write_rows(tmp_path / "trips.jsonl", rows)
    assert (
        habitd("init", "--from", file, "--expected", "city", "--expected", "day")["imported"] == 2
    )


def test_another_file_of_the_same_name_is_not_mixed_in(habitd, tickets):
    habitd("init", "--from", tickets)
    table(tickets, ("Message", "Mood"), *((f"the {one} is lovely", "glad") for one in THINGS))
    assert "has other examples" in habitd("init", "--from", tickets, status=1, as_json=False)
    assert habitd("init", "--from", tickets, "--agent", "sorted-mail")["imported"] == 10
