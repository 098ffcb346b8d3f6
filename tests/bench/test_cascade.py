"""The cascade's benchmark, at toy size."""

from importlib import import_module
from pathlib import Path

import pytest

from tests.support.scripted import write_rows
from tests.support.tiny import SMALL_MODEL

ROWS = [
    {"input": f"{n} hungry {pet}s", "expected": pet}
    for n in range(20)
    for pet in ("cat", "dog", "hen", "owl", "fox", "bee")
]


@pytest.fixture
def part(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "bench")
    return import_module


def test_the_simulation_tells_a_good_student_from_a_bad_one(part):
    simulation = part("upstream.simulation")
    good = simulation.measure(simulation.calibrated, runs=3)
    assert good["local"] > 0.7 and 0 < good["error"] < 0.05 and good["drift_tasks"] <= 300
    assert simulation.measure(simulation.just_above, runs=3, tasks=2000)["admitted"] == 0


def test_the_simulation_catches_a_monitor_that_admits_all(part, monkeypatch):
    simulation = part("upstream.simulation")
    monkeypatch.setattr(simulation.RiskMonitor, "admits", lambda *_: True)
    assert simulation.measure(simulation.uninformative, runs=3, tasks=500)["violations"] == 1


def test_a_tenth_is_wrong_and_a_third_drifts(part):
    server = part("upstream.server")
    right = server.answers(ROWS)
    assert len(server.answers(ROWS, 0.1).items() - right.items()) == len(ROWS) / 10
    assert len(server.drifted(right).items() - right.items()) == len(ROWS) / 3


@pytest.mark.parametrize(
    ("answer", "tools"),
    [("cat", None), ({"legs": 4}, None), ({"name": "feed", "arguments": {"pet": "é"}}, [{}])],
)
def test_a_caller_reads_what_the_server_answers(part, answer, tools):
    with part("upstream.server").serving({"hello": answer}) as url:
        request = {"model": "any", "stream": True, "messages": [], "tools": tools}
        reply = part("upstream.replay").Caller(url, request).ask("hello")
    assert reply.answer == answer and not reply.local and reply.first_token > 0


@pytest.mark.model
@pytest.mark.usefixtures("mosquitto")  # to skip without it
def test_a_real_daemon_takes_over_any_stream_and_gives_it_back(part, tmp_path, monkeypatch):
    replay = part("upstream.replay")
    monkeypatch.setattr(replay, "FIRST_CYCLE", 10_000)
    (tmp_path / "config.toml").write_text(
        f"model.base = '{SMALL_MODEL}'\nagents.zoo.output = 'label'"
    )
    write_rows(tmp_path / "train.jsonl", ROWS * 5)
    write_rows(tmp_path / "test.jsonl", ROWS * 3)
    figures = replay.with_stream(part("common.harness").Stream(tmp_path, "zoo"), 600, 1, 0)
    assert figures["local"] + figures["audits"] == pytest.approx(1)
    assert 0.3 < figures["audits"] < 0.7
    assert figures["error"] == 0
    assert 0 < figures["drift_tasks"] < 150
