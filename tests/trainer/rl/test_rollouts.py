from contextlib import AsyncExitStack
from types import SimpleNamespace

import pytest

from habitd.daemon.agent.generate import Actor
from habitd.daemon.agent.prompt import PromptContext, Prompter
from habitd.daemon.config.agent import AgentSpec
from habitd.daemon.config.job import Example
from habitd.daemon.memory.recall import Recall
from habitd.daemon.models.local import LocalPolicy
from habitd.daemon.models.template import ChatTemplate
from habitd.environments import Setting
from habitd.store.events import Invention
from habitd.store.experience import Memory
from habitd.store.outputs import Text
from habitd.trainer.rl.rollouts import RolloutEnv
from tests.support.corridor import WALK
from tests.support.scripted import Bytes, Model


@pytest.mark.parametrize(("metric", "reward"), [("chrf", 0.25), ("judge", 0.25), ("exact", 0)])
async def test_a_rollouts_reward_is_its_score(tmp_path, metric, reward):
    spec, model, template = AgentSpec(metric=metric), Model(), ChatTemplate(Bytes())
    model.says, task = ["ab"], Memory(1, "1", "spell", Text("ac"))
    actor = Actor(Prompter("a", spec, template, ()), LocalPolicy(model, template))
    env = RolloutEnv(SimpleNamespace(spec=spec), tmp_path, None)
    attempt = await env.attempt(actor, PromptContext(Recall.of_nothing(task.input)), task)
    assert attempt.reward == reward


@pytest.mark.parametrize(("way", "reward"), [("right", 1), ("left", 0)])
async def test_a_quest_with_no_solution_is_rewarded_by_its_win(tmp_path, corridor, way, reward):
    spec, model, template = AgentSpec(**corridor()), Model(), ChatTemplate(Bytes())
    model.says = [f'CALL walk {{"way": "{way}"}}']
    task = Memory(-1, "0", "go", Text("Done."), invention=Invention(world="0", way="quest"))
    setting = Setting(environment="corridor", options={"doors": 1})
    job = SimpleNamespace(spec=spec, setting=setting, quests=[Example(memory=task)])
    actor = Actor(Prompter("a", spec, template, [WALK]), LocalPolicy(model, template))
    async with AsyncExitStack() as stack:
        env = RolloutEnv(job, tmp_path, stack)
        assert await env.reset(task)
        attempt = await env.attempt(actor, PromptContext(Recall.of_nothing(task.input)), task)
    assert attempt.reward == reward
