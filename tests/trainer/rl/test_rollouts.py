from types import SimpleNamespace

import pytest

from habitd.daemon.agent.generate import Actor
from habitd.daemon.agent.prompt import PromptContext, Prompter
from habitd.daemon.config.agent import AgentSpec
from habitd.daemon.memory.recall import Recall
from habitd.daemon.models.local import LocalPolicy
from habitd.daemon.models.template import ChatTemplate
from habitd.store.experience import Memory
from habitd.store.outputs import Text
from habitd.trainer.rl.rollouts import RolloutEnv
from tests.support.scripted import Bytes, Model


@pytest.mark.parametrize(("metric", "reward"), [("chrf", 0.25), ("judge", 0.25), ("exact", 0)])
async def test_a_rollouts_reward_is_its_score(tmp_path, metric, reward):
    spec, model, template = AgentSpec(metric=metric), Model(), ChatTemplate(Bytes())
    model.says, task = ["ab"], Memory(1, "1", "spell", Text("ac"))
    actor = Actor(Prompter("a", spec, template, ()), LocalPolicy(model, template))
    env = RolloutEnv(SimpleNamespace(spec=spec), tmp_path, None)
    attempt = await env.attempt(actor, PromptContext(Recall.of_nothing(task.input)), task)
    assert attempt.reward == reward
