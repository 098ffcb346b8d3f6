import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from tests.support.scripted import write_rows
from tests.support.tiny import SMALL_MODEL

BENCH = Path(__file__).parents[2] / "bench"


@pytest.fixture(autouse=True)
def importable(monkeypatch):
    monkeypatch.syspath_prepend(BENCH)


def result(scores, **changes):
    from scoreboard.results import Result

    texts = dict.fromkeys(("cell", "data", "code", "commit", "cpu"), "x")
    numbers = dict.fromkeys(("minutes", "cores", "seconds", "cpu_seconds", "p50_ms"), 1)
    return Result(**texts | numbers | changes, details={}, scores=scores)


def write_stream(folder, agent, train, test):
    from common.harness import Stream

    folder.mkdir(parents=True)
    config = f"model.base = '{SMALL_MODEL}'\n[agents.{folder.name}]\n{agent}"
    (folder / "config.toml").write_text(config)
    for split, pairs in (("train", train), ("test", test)):
        write_rows(folder / f"{split}.jsonl", [{"input": x, "expected": y} for x, y in pairs])
    return Stream(folder, folder.name)


def test_leads_are_over_each_rows_best_peer_and_say_when_one_is_missing():
    from scoreboard.figures import Row, named
    from scoreboard.report import markdown

    def row(agent, size, ms=1, long=False, **scores):
        results = {name: one and result(one, p50_ms=ms) for name, one in scores.items()}
        return Row(agent, size, 1, results, taggable=True, long=long)

    rows = [
        row("a", "200", 10, habitd="1110", trl="1000", examples="1100", lookup="1111"),
        row("b", "200", 90, long=True, habitd=[0.9, 0.7], trl=[0.2, 0.2]),
        row("a", "1000", habitd="1000", trl="1110", examples=None),
        Row("a", "full", 1, {"habitd": result("11", seconds=61)}),
    ]
    figures = named(rows)
    assert (figures["mean_lead"], figures["worst_lead"]) == ((0.25 + 0.6) / 2, -0.5)
    assert (figures["b_200_lead_low"], figures["b_200_lead_high"]) == (0.5, 0.7)
    assert [figures[name] for name in ("a", "a_full", "p50_ms", "p50_ms_long")] == [0.25, 1, 10, 90]
    assert (figures["incomplete"], figures["missing"]) == (["worst_lead"], ["a_1000_examples"])
    assert figures["overran"] == ["a_full_habitd"]
    text = markdown(rows)
    assert "1.000†" in text
    assert [line.split()[1] for line in text.splitlines() if "incomplete" in line] == [
        "`worst_lead`"
    ]


def test_only_the_largest_stream_of_a_kind_runs_at_other_sizes(tmp_path):
    from scoreboard.cells import plan

    streams = [
        write_stream(tmp_path / name, f"output = '{output}'", [("x", "y")] * rows, [("x", "y")])
        for name, output, rows in (
            ("big", "label", 1001),
            ("few", "label", 30),
            ("t", "text", 1002),
        )
    ]
    cells = plan(streams, 200, 5, None, 20)
    ours = [(c.stream.agent, c.examples, c.minutes) for c in cells if c.contestant == "habitd"]
    sizes = [("big", 20, 5), ("big", 200, 5), ("big", 1000, 5), ("big", 1001, 20)]
    assert ours == [*sizes, ("few", 30, 5), ("t", 200, 5)]
    assert {c.stream.agent for c in cells if c.contestant == "setfit"} == {"big", "few"}


def test_the_board_keeps_what_is_put_at_once_and_replaces_only_the_same_conditions(tmp_path):
    from scoreboard import results

    board, many = tmp_path / "board.json", [result("10", cores=n) for n in range(1, 17)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda one: results.put(board, one), many))
    results.put(board, newer := result([0.5, 1], code="newer"))
    results.put(board, shorter := result("1"))
    assert results.read(board) == [shorter, newer, *many[1:]]


def test_a_record_must_be_exact_and_a_text_counts_against_its_best_reference(tmp_path):
    from scoreboard.grading import grade

    tests = [("x", {"a": 1, "b": 2}), ("y", {}), ("z", {})]
    records = write_stream(tmp_path / "records", "output = 'json'", [], tests)
    assert grade(records, [{"a": 1}, {}, None]) == [0, 1, 0]
    texts = write_stream(tmp_path / "texts", "output = 'text'", [], [("x", "one"), ("y", "one")])
    write_rows(texts.folder / "references.jsonl", [{"input": "x", "references": ["six"]}])
    assert grade(texts, ["six", "six"]) == [1, 0]


def test_the_taggers_spans_are_whole_words_that_open_with_a_b_tag():
    from baselines.spans import best_spans, cast, pieces

    found = pieces("Wake Al at 7:30", {"who": "al", "time": "7:30", "unsaid": "a"})
    assert found == [(None, ["Wake"]), ("who", ["Al"]), (None, ["at"]), ("time", ["7", ":", "30"])]
    tags = [[0.1, 0.3, 0.6], [0.1, 0.1, 0.8], [0.8, 0.1, 0.1]]  # O, B and I
    assert best_spans(np.log(tags), ["time"]) == {"time": (0, 1)}
    assert [cast(text, {"type": "number"}) for text in ("20 %", "2,5", "ten")] == [20, 2.5, None]


@pytest.mark.model
def test_it_runs_each_cell_once_and_goes_on_from_the_board_alone(tmp_path):
    pets = [("it barks", "dog"), ("it meows", "cat")]
    write_stream(
        tmp_path / "data" / "zoo", "output = 'label'", pets, [pets[0], ("it meows", "dog")]
    )
    board, plot = tmp_path / "board.json", tmp_path / "plot.png"

    def run(out, *more):
        command = [sys.executable, BENCH / "few.py", tmp_path / "data", "--json", "--sizes", "200"]
        command += ["--parts", "habitd", "examples", "--board", board, "--out", tmp_path / out]
        done = subprocess.run([*command, *more], capture_output=True, text=True, check=True)
        return json.loads(done.stdout), done.stderr

    figures, _ = run("today")
    assert figures["zoo_200_habitd"] == 0.5
    assert figures["mean_lead"] == 0.5 - figures["zoo_200_examples"]
    assert "mean_lead" in figures["incomplete"]
    assert "barks" not in board.read_text()
    again, work = run("another day", "--plot", plot)
    assert (again, "==" in work, plot.exists()) == (figures, False, True)
