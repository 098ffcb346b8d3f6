"""Drawing up the trainer's job."""

import asyncio
import random
from collections.abc import Sequence
from contextlib import suppress

from habitd.daemon.agent.job import Example, Job, Recipe
from habitd.daemon.agent.practice.environment import Setting
from habitd.daemon.config import Config
from habitd.daemon.policy import models
from habitd.daemon.practice.setting import setting_for
from habitd.daemon.roster import Agent
from habitd.daemon.runtime import Runtime
from habitd.daemon.slow import examples
from habitd.store.errors import HabitError

FEWEST_TO_TUNE = 200  # examples; with fewer, too few are held out to test a retriever


class TooLittle(HabitError):
    """There is not enough experience for a cycle."""


async def draw_up(
    agent: Agent, config: Config, runtime: Runtime, minutes: float | None, share: float
) -> Job:
    if not runtime.gguf:
        raise TooLittle("the remote model learns by memory alone, as `remote.adapters` is off")
    seed = config.train.seed + len(agent.shelf.all())
    serving = agent.shelf.serving().adapter
    parent = next((one.trained for one in agent.shelf.all() if one.id == serving), None)
    drills, quizzes = await examples.gather(agent, share, parent, random.Random(seed))
    if not drills:
        raise TooLittle("nothing to train on: no verified answer lies outside the held-out share")
    passes = parent.report.get("passes") if parent else None
    converged = isinstance(passes, int | float) and passes >= config.train.passes
    if converged and not any(example.fresh for example in drills):
        raise TooLittle(
            f"nothing new to train on: {serving} has learnt every verified answer "
            f"{passes:g} times over"
        )
    recipe = config.train.model_dump(include=set(Recipe.model_fields))
    cores = config.model.cores
    sharing = agent.prompter.spec.evolve.schedule == "asynchronous"
    tunable = agent.form.has_classes and agent.prompter.spec.tune_retriever
    return Job(
        agent=agent.name,
        spec=agent.prompter.spec,
        recipe=Recipe(**recipe | {"seed": seed, "minutes": minutes or recipe["minutes"]}),
        base=await asyncio.to_thread(models.weights, config.model.base),
        gguf=runtime.gguf,
        parent=agent.shelf.home(parent.adapter) if parent else None,
        examples=drills,
        quizzes=quizzes,
        tools=tuple(agent.kit.tools),
        threads=cores - cores // 2 if sharing else cores,
        embedder=runtime.embedder.folder if tunable and len(drills) >= FEWEST_TO_TUNE else None,
        setting=_setting(agent, config, drills),
        mentor=config.mentor,
    )


def _setting(agent: Agent, config: Config, drills: Sequence[Example]) -> Setting | None:
    with suppress(HabitError):  # the config has changed since they were invented
        if any(example.memory.invention for example in drills):
            return setting_for(agent, config)
    return None
