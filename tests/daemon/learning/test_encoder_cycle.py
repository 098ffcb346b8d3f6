"""A real encoder at toy size, beside a scripted language model."""

import json
import math

import pytest
from tokenizers import Tokenizer

from habitd.daemon.agent.payloads import ForgetIn
from habitd.daemon.evaluation import arms
from habitd.daemon.evaluation.encoder_gate import best_threshold, decide
from habitd.daemon.evaluation.gate import Evidence
from habitd.daemon.learning.jobs import QuickStartJob, TrainJob
from habitd.daemon.models.encoder import WINDOW, windows
from habitd.daemon.tasks.explain import MemoryInspector
from habitd.store import backup
from habitd.store.errors import Conflict
from habitd.store.experience import HELD_OUT_SHARE, split_hash
from habitd.store.folder import Folder
from habitd.store.history import History
from habitd.store.verify import verify
from habitd.trainer.encoder import run as encoder_run
from tests.support import tiny_encoder
from tests.support.driving import add, ask, edit_memory, grade, run, teach
from tests.support.tiny_encoder import CALLS, LABELS, ROOMS, TOOLS, call

QUICK = TrainJob(quick=True)


@pytest.fixture
def open_agent(open_core, models, tmp_path):
    tiny_encoder.attach(models, tmp_path / "bert")
    models.policy.says = ["lamp"]
    (tools := tmp_path / "tools.json").write_text(json.dumps(TOOLS))

    def open_agent(output="label", **more):
        if output == "tool_call":
            more["tools"], models.policy.says = tools, ["lamp {}"]
        return open_core(agents={"a": {"output": output, "write": False} | more})

    return open_agent


async def routed(core, text):
    result = await ask(core, text)
    return core.reader.task("a", result["id"]).episode.route, result["output"]


async def test_it_learns_tools_quotes_numbers_and_implied_values(open_agent, models):
    async with open_agent("tool_call") as core:
        await teach(core, CALLS)
        done = await run(core, QUICK)
        assert done.encoder.promoted and done.training.retriever.kept and not models.jobs
        assert all(
            split_hash(one.input) >= HELD_OUT_SHARE for one in models.encoder_jobs[0].examples
        )
    async with open_agent("tool_call") as core:
        asked = len(models.policy.requests)
        assert await routed(core, "go play 73 in attic") == (
            "encoder",
            call("volume", room="attic", level=73),
        )
        result = await ask(core, "just darken Porch")
        assert result["output"] == call("lamp", room="Porch", on=False)
        assert result["confidence"] > 0.8 and len(models.policy.requests) == asked
        trace = await MemoryInspector(core.agents["a"], core.reader).why(
            result["id"], History(core.folder.log)
        )
        assert (trace["route"], trace["encoder"]["encoder"], trace["adapter"]) == (
            "encoder",
            "e1",
            None,
        )
        both = [call("volume", room="attic", level=20), call("lamp", room="porch", on=False)]
        await teach(core, {"go play 20 in attic and darken porch": both})
        assert (await routed(core, "go play 73 in attic and darken porch"))[0] == "full"


async def test_what_the_owner_says_later_counts_at_once(open_agent, models):
    async with open_agent() as core:
        await teach(core, LABELS)
        await run(core, QUICK)
        result = await ask(core, "play 99 in attic tonight")
        assert result["output"] == "volume"
        await grade(core, result["id"], reward=0)
        assert (await ask(core, "play 99 in attic tonight"))["output"] == "lamp"

        await grade(core, result["id"], expected="alarm")
        models.policy.says = ["alarm"]
        assert await routed(core, "play 99 in attic tonight") == ("remembered", "alarm")
        assert await routed(core, "play 99 in the attic tonight") == ("full", "alarm")
        await teach(core, {"brighten cellar lamp": "lamp"})
        assert await routed(core, "brighten cellar lamp lamp") == ("encoder", "lamp")

        await add(core, "Think twice before you brighten the cellar.")
        assert await routed(core, "brighten cellar lamp lamp") == ("full", "alarm")


async def test_one_that_is_worse_than_the_model_answers_nothing(open_agent, models):
    flipped = {"volume": "lamp", "lamp": "volume"}
    taught = {t: flipped[a] if split_hash(t) >= HELD_OUT_SHARE else a for t, a in LABELS.items()}
    async with open_agent() as core:
        models.policy.script = lambda prompt: [
            "volume" if "play" in prompt.rpartition("user:")[2] else "lamp"
        ]
        await teach(core, taught)
        done = await run(core, QUICK)
        assert not done.encoder.promoted
        assert await routed(core, "go play 73 in attic") == ("full", "volume")
        assert (
            not core.agents["a"].adapters.home("e1").exists() and not verify(core.folder).problems
        )


async def test_a_rollback_withdraws_all_of_a_cycle(open_agent, models):
    async with open_agent() as core:
        agent = core.agents["a"]
        await teach(core, LABELS)
        await run(core, QUICK)
        await teach(core, {f"{text} too": label for text, label in LABELS.items()})
        models.policy.says, models.teaches = ["neither"], "lamp"
        done = await run(core, TrainJob())
        assert (done.adapter, done.promoted, done.encoder.id) == ("v1", True, "e2")
        assert (await core.status())["agents"]["a"]["encoder"] == "e2"

        assert await core.scheduler.roll_back(agent) == "v1"
        assert (agent.adapters.serving().adapter, agent.adapters.encoder().id) == (None, "e1")
        assert await core.scheduler.roll_back(agent) == "e1"
        assert (await routed(core, "go play 73 in attic"))[0] == "full"


async def test_three_are_kept_for_rollbacks_and_older_ones_are_pruned(open_agent, tmp_path):
    async with open_agent() as core:
        agent = core.agents["a"]

        def stored():
            assert not verify(core.folder).problems and not core.warnings()
            return sorted(path.parent.name for path in core.folder.root.rglob("*.onnx"))

        await teach(core, LABELS)
        for _ in range(4):
            assert (await run(core, QUICK)).encoder.promoted
        assert stored() == ["e2", "e3", "e4"]
        assert [await core.scheduler.roll_back(agent) for _ in range(2)] == ["e4", "e3"]
        await run(core, QUICK)
        assert stored() == ["e2", "e3", "e4", "e5"]  # e2 is old, but next in line
        assert await core.scheduler.roll_back(agent) == "e5" and agent.adapters.encoder().id == "e2"
        assert await core.scheduler.roll_back(agent) == "e2" and not agent.adapters.encoder()
        with pytest.raises(Conflict):
            await core.scheduler.roll_back(agent)
        assert stored()


@pytest.mark.parametrize("key", ["encoder", "tune_retriever", "shortcuts"])
async def test_it_can_be_switched_off(open_agent, key):
    async with open_agent() as core:
        await teach(core, LABELS)
        await run(core, QUICK)
    async with open_agent(**{key: False}) as core:
        assert (await routed(core, "go play 73 in attic"))[0] == "full"
        assert (await run(core, QUICK)).encoder is None


async def test_it_goes_with_damage_a_rename_or_an_erasure(open_agent, models, tmp_path):
    async with open_agent() as core:
        agent = core.agents["a"]
        await teach(core, LABELS)
        await run(core, QUICK)
        path = agent.adapters.encoder().path
        whole = path.read_bytes()
        path.write_bytes(whole[:100])
        assert (await routed(core, "go play 73 in attic"))[0] == "full"
        assert (
            "encoder e1" in core.warnings()[0] and "encoder e1" in verify(core.folder).problems[0]
        )

        path.write_bytes(whole)
        assert (await core.renamer.label("a", "volume", "sound"))[1] == ["e1"]
        await run(core, QUICK)
        assert await routed(core, "go play 73 in attic") == ("encoder", "sound")

        task = agent.adapters.all("encoder")[-1].trained.tasks[0]
        plan = await core.eraser.forget("a", ForgetIn(id=task, confirm=True))
        assert plan["agents"]["a"]["adapters"] == ["e1", "e2"] and plan["agents"]["a"]["retrain"]
        assert not [*core.folder.root.rglob("*.onnx")] and not verify(core.folder).problems
        assert (await routed(core, "play 74 in attic"))[0] == "full"
        assert (await run(core, QUICK)).encoder.id == "e3"


async def test_a_backup_holds_it(open_agent, tmp_path):
    async with open_agent() as core:
        await teach(core, LABELS)
        await run(core, QUICK)
    backup.back_up(core.folder, tmp_path / "backup.zip")
    await backup.restore(
        tmp_path / "backup.zip", other := Folder(tmp_path / "other"), replace=False
    )
    assert (other.adapters / "a" / "e1" / "encoder.onnx").exists() and not verify(other).problems


async def test_its_failure_does_not_cost_the_adapter(open_agent, models, tmp_path):
    (tmp_path / "bert" / "model.safetensors").write_text("damaged")
    async with open_agent() as core:
        await teach(core, LABELS)
        done = await run(core, TrainJob())
        assert "model.encoder cannot be loaded" in done.encoder.reason and done.adapter == "v1"


@pytest.mark.parametrize(
    ("output", "rows", "folds"), [("label", LABELS, 4), ("tool_call", CALLS, 1)]
)
async def test_a_quick_start_scores_no_example_with_an_encoder_that_learnt_it(
    open_agent, monkeypatch, output, rows, folds
):
    learnt, train = {}, encoder_run._train

    def recording(job, examples, target, *rest):
        learnt[target.name] = {text for text, _ in examples}
        return train(job, examples, target, *rest)

    async def score_tasks(evaluator, deployment, tasks):
        if tagger := deployment.encoder:
            name = "encoder.onnx" if tagger.id == "e1" else tagger.id
            assert learnt[name].isdisjoint(task.input for task in tasks)
        return await arms.score_tasks(evaluator, deployment, tasks)

    monkeypatch.setattr(encoder_run, "_train", recording)
    monkeypatch.setattr("habitd.daemon.learning.cross_validation.score_tasks", score_tasks)
    async with open_agent(output) as core:
        await teach(core, rows)
        done = await run(core, QuickStartJob())
        served, looked_up = done.scores["served"], done.scores["neighbour"]
        trained = len(learnt["encoder.onnx"])
        assert len(learnt) == folds + 1 and done.by_folds == math.ceil(trained * folds / 4)
        assert len(served) == done.by_folds + len(rows) - trained
        assert sum(one.correct for one in served) >= 0.9 * len(served)
        assert [one.expected_label for one in served] == [one.expected_label for one in looked_up]


async def test_a_quick_start_without_an_encoder_leaves_each_example_out(open_agent, models):
    async with open_agent("text") as core:
        await teach(core, {f"question {n}": f"answer {n}" for n in range(12)})
        done = await run(core, QuickStartJob())
        assert done.cycle.encoder is None and len(done.scores["served"]) == 12
        assert not any(one.correct for arm in done.scores.values() for one in arm)


def test_the_threshold_hands_over_only_what_the_model_does_better():
    assert best_threshold([(0.1, 1), (0.2, 0), (0.3, 1), (0.4, -1), (0.9, 0)], 30)[
        0
    ] == pytest.approx(0.3)
    assert best_threshold([(0.1, 0), (0.2, -1), (0.3, 1)], 30) == (0, pytest.approx(0.25))


async def test_few_held_out_tasks_give_the_threshold_a_floor(open_agent):
    async with open_agent() as core:
        await teach(core, dict([*LABELS.items()][:40]))
        encoder = (await run(core, QUICK)).encoder
        assert 0 < encoder.tested < 10
        assert encoder.threshold >= 0.6 * (1 - encoder.tested / 20) - 1e-9


def test_a_long_text_is_read_in_windows_that_leave_nothing_out(tmp_path):
    tokenizer = Tokenizer.from_file(str(tiny_encoder.build(tmp_path) / "tokenizer.json"))
    tokenizer.enable_truncation(WINDOW)
    words = [*ROOMS * 40, "Hall", "7"]
    parts = windows(tokenizer, text := " ".join(words))
    assert [len(part.ids) for part in parts] == [128, 128, 32]
    assert [text[a:b] for part in parts for a, b in part.spans if a < b] == words
    assert parts[-1].shapes[-4:] == [4, 3, 1, 0]


async def test_after_a_change_of_the_labels_it_only_steers(open_agent):
    async with open_agent(labels=["lamp", "volume"]) as core:
        await teach(core, LABELS)
        await run(core, QUICK)
    async with open_agent(labels=["lamp", "volume", "alarm"]) as core:
        assert (await routed(core, "go play 73 in attic"))[0] == "full"
        await run(core, QUICK)
        assert await routed(core, "go play 73 in attic") == ("encoder", "volume")


async def test_none_is_trained_that_a_general_note_would_keep_from_every_task(open_agent):
    async with open_agent() as core:
        await teach(core, LABELS)
        await edit_memory(core, await add(core, "Be careful."), "pin")
        assert "reads no notes" in (await run(core, QUICK)).encoder.reason


async def test_it_says_what_it_did_not_read(open_agent):
    async with open_agent(check_scope=False) as core:
        await teach(core, LABELS)
        await run(core, QUICK)
        tagger = (await core.agents["a"].in_service()).encoder
        assert tagger.left_out("now " * 500) == []
        assert tagger.left_out("now " * 630) == [(2 * 126 * 4 - 1, 3 * 126 * 4)]


@pytest.mark.parametrize(
    ("fixed", "broke", "tested", "tokens", "promoted"),
    [
        (1, 0, 3, 100, True),
        (0, 0, 30, 100, False),
        (0, 0, 3, 100, True),
        (0, 0, 30, 10, True),
        (0, 1, 10, 10, False),
        (1, 3, 30, 10, True),
        (1, 3, 30, 100, False),
        (0, 3, 30, 10, False),
        (6, 10, 100, 10, False),
    ],
)
def test_what_the_gate_promotes(fixed, broke, tested, tokens, promoted):
    gains = [1] * fixed + [-1] * broke + [0] * (tested - fixed - broke)
    evidence = Evidence(tested, gains, tokens=tokens, incumbent_tokens=100)
    assert decide(evidence, replaces_one=False)[0] is promoted
