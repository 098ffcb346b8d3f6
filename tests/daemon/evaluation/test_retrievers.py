import pytest

from habitd.daemon.agent.payloads import ForgetIn
from habitd.store import adapters
from habitd.store.errors import Conflict
from habitd.store.verify import verify
from tests.support.driving import teach, train
from tests.support.scripted import Words

# The plain embedder goes by the long tail of each, which says nothing of the label.
ANSWERS = {
    f"{state} a{n % 40} b{n % 40} c{n % 40} d{n}": state
    for n in range(240)
    for state in [("on", "off", "dim")[n % 3]]
}


class Heeding(Words):
    def __init__(self, place):
        super().__init__()
        self.place = place

    def embed(self, text):
        return super().embed(text.split()[self.place])


@pytest.fixture
def open_tuning(open_core, models, tmp_path):
    """Its trainer tunes a retriever that heeds only the word at `models.heeds`."""
    models.embedder.folder, models.heeds, train_adapter = tmp_path, 0, models.trainer
    models.embedder.tuned = lambda weights: Heeding(int(weights.read_text()))
    models.policy.says, models.teaches = ["on"], "on"

    async def trainer(job, folder, *rest):
        if job.embedder:
            (folder / adapters.RETRIEVER).write_text(str(models.heeds))
        return await train_adapter(job, folder, *rest)

    models.trainer = trainer
    return lambda **more: open_core(agents={"a": {"output": "label", "write": False} | more})


async def nearest(core, count=3):
    agent = core.agents["a"]
    recall = await agent.recall("dim a1 b1 c1", await agent.in_service())
    return {memory.answer.value for memory in recall.neighbours[:count]}


async def tuned_retriever(agent):
    return await agent.memory.retriever((await agent.in_service()).retriever)


async def test_a_better_one_is_served_though_its_adapter_is_refused(open_tuning, models):
    async with open_tuning() as core:
        await teach(core, ANSWERS)
        setup = core.agents["a"].adapters.setup()
        assert len(await nearest(core, 6)) > 1
        verdict = await train(core)
        assert verdict.training.retriever.kept and not verdict.promoted
        assert core.agents["a"].adapters.setup() != setup  # so older calibrations are void
        await teach(core, {"dim a1 b1 c1!": "new"})
        assert await nearest(core, 1) == {"new"}

        models.heeds = 1
        assert not (await train(core)).training.retriever.kept
        assert not (core.agents["a"].adapters.home("v2") / adapters.RETRIEVER).exists()
    async with open_tuning() as core:
        assert await nearest(core, 6) == {"new", "dim"}
    async with open_tuning(tune_retriever=False) as core:
        assert await nearest(core, 6) > {"new", "dim"}
        with pytest.raises(Conflict):
            await core.scheduler.roll_back(core.agents["a"])
    async with open_tuning() as core:
        assert await core.scheduler.roll_back(core.agents["a"]) == "v1"
        assert await nearest(core, 6) > {"new", "dim"}


async def test_it_goes_with_damage_another_embedder_or_an_erasure(open_tuning, models):
    async with open_tuning() as core:
        await teach(core, ANSWERS)
        await train(core)
        agent = core.agents["a"]
        assert await tuned_retriever(agent) and not agent.adapters.retriever("another embedder")

        (weights := agent.adapters.retriever("words")).write_text("damaged")
        assert not await tuned_retriever(agent)
        assert adapters.RETRIEVER in verify(core.folder).problems[0]

        weights.write_text("0")
        task = models.jobs[0].examples[0].memory.task
        await core.eraser.forget("a", ForgetIn(id=task, confirm=True))
        assert not await tuned_retriever(agent) and not weights.exists()
        assert not verify(core.folder).problems
