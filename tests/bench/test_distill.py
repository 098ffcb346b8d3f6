import json
import sys
from contextlib import asynccontextmanager
from pathlib import Path

from habitd.daemon.config.report import TrainingReport
from habitd.daemon.server.app import Core
from tests.support.scripted import write_rows


def test_it_tests_only_the_setting_that_validation_favours(tmp_path, models, monkeypatch, capsys):
    """The scripted trainer learns the right label only from a job that has a comment."""
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "bench")
    import distill

    async def trainer(job, *others):
        told = {note.noted.text for task in job.open_tasks for note in task.notes}
        models.teaches = "big_cat" if told == {"No, that is big cat."} else "dog"
        await models.trainer(job, *others)
        return TrainingReport(minutes=1)

    @asynccontextmanager
    async def scripted(config, _, open=Core.open):
        async with open(config, models.load, trainer) as core:
            yield core

    monkeypatch.setattr(Core, "open", scripted)
    monkeypatch.setattr("structlog.configure", lambda **_: None)
    models.policy.says = ["dog"]
    (stream := tmp_path / "stream").mkdir()
    agent = "output = 'label'\nlabels = ['big_cat', 'dog']"
    (stream / "config.toml").write_text(f"[agents.zoo]\n{agent}")
    for split, count in (("train", 34), ("test", 5)):
        rows = ({"input": f"{split} pet {n}", "expected": "big_cat"} for n in range(count))
        write_rows(stream / f"{split}.jsonl", rows)
    sizes = ["--examples", "24", "--asked", "6", "--settings", "rewards", "comments"]
    monkeypatch.setattr(sys, "argv", ["", str(stream), "--out", str(tmp_path), "--json", *sizes])

    for _ in range(2):  # the second run trains nothing
        distill.main()
        figures = json.loads(capsys.readouterr().out.splitlines()[-1])
        assert len(models.jobs) == 4
    assert (figures["zoo_rewards_gain"], figures["distill_gain"]) == (0, 1)
    assert figures["distill_gain_low"] > 0
    assert [name for name in figures if name.endswith("test_gain")] == ["zoo_comments_test_gain"]
