import pytest

from habitd.daemon.agent.payloads import ForgetIn
from habitd.store import adapters
from habitd.store.errors import Conflict
from habitd.store.events import Retriever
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
def open_tuning(open_core, models):
    models.embedder.tuned = lambda weights: Heeding(int(weights.read_text()))
    models.policy.says, models.teaches = ["on"], "on"
    return lambda **more: open_core(agents={"a": {"output": "label", "write": False} | more})


async def plant(core):
    """As a cycle of 0.1.0 left it: a refused adapter, and a retriever that heeds the first word."""
    await train(core)
    registry = core.agents["a"].adapters
    (weights := registry.home("v2") / adapters.RETRIEVER).parent.mkdir()
    weights.write_text("0")
    retriever = Retriever(sha256=adapters.sha256(weights), embedder="words")
    [first] = registry.all()
    await core.log.append(
        first.trained.model_copy(update={"adapter": "v2", "retriever": retriever}),
        first.verdict.model_copy(update={"adapter": "v2"}),
    )


async def nearest(core, count=3):
    agent = core.agents["a"]
    recall = await agent.recall("dim a1 b1 c1", await agent.in_service())
    return {memory.answer.value for memory in recall.neighbours[:count]}


async def tuned_retriever(agent):
    return await agent.memory.retriever((await agent.in_service()).retriever)


async def test_a_stored_one_is_served_though_its_adapter_was_refused(open_tuning):
    async with open_tuning() as core:
        await teach(core, ANSWERS)
        setup = core.agents["a"].adapters.setup()
        assert len(await nearest(core, 6)) > 1
        await plant(core)
        assert core.agents["a"].adapters.setup() != setup  # so older calibrations are void
        await teach(core, {"dim a1 b1 c1!": "new"})
        assert await nearest(core, 1) == {"new"}
    async with open_tuning() as core:
        assert await nearest(core, 6) == {"new", "dim"}
    async with open_tuning(tune_retriever=False) as core:
        assert await nearest(core, 6) > {"new", "dim"}
        with pytest.raises(Conflict):
            await core.scheduler.roll_back(core.agents["a"])
    async with open_tuning() as core:
        assert await core.scheduler.roll_back(core.agents["a"]) == "v2"
        assert await nearest(core, 6) > {"new", "dim"}


async def test_it_goes_with_damage_another_embedder_or_an_erasure(open_tuning, models):
    async with open_tuning() as core:
        await teach(core, ANSWERS)
        await plant(core)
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
