"""Builds the trainer's job: verified tasks as serving would show them, and memory decisions."""

import asyncio
import math
import random
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from habitd.daemon.agent import selection
from habitd.daemon.agent.agent import Agent, setting_for
from habitd.daemon.agent.judge import NO, NOTHING, YES
from habitd.daemon.config.agent import Setting
from habitd.daemon.config.job import DecisionExample, Example, TrainConfig, TrainingJob
from habitd.daemon.config.report import TrainingReport
from habitd.daemon.config.schema import Config
from habitd.daemon.learning.reflection.maintenance import KEEP, MERGE, RETIRE
from habitd.daemon.memory.recall import Recall
from habitd.daemon.models import download
from habitd.daemon.models.runtime import Runtime
from habitd.store.errors import HabitError
from habitd.store.events import Lineage, Staged, Trained
from habitd.store.experience import HoldoutFilter, Memory, split_hash

FEWEST_TO_TUNE = 200  # examples; with fewer, too few are held out to test a retriever

MOST_EXAMPLES = 20_000
WITH_TOOLS = 2000  # examples that are shown learnt tools too; each costs several embeddings
MOST_QUIZZES = 1200  # on selection
BEST_WRITTEN = 0.3  # the share of measured notes that is held up as a model


class TooLittleData(HabitError):
    """There is not enough experience for a cycle."""


async def build_job(
    agent: Agent, config: Config, runtime: Runtime, minutes: float | None, share: float
) -> TrainingJob:
    if not runtime.gguf:
        raise TooLittleData("the remote model learns by memory alone, as `remote.adapters` is off")
    seed = config.train.seed + len(agent.adapters.all())
    serving = agent.adapters.serving().adapter
    parent = agent.adapters.trained(serving)
    drills, quizzes = await gather(agent, share, parent, random.Random(seed))
    if not drills:
        raise TooLittleData(
            "nothing to train on: no verified answer lies outside the held-out share"
        )
    passes = TrainingReport.of(parent).passes if parent else 0
    if passes >= config.train.passes and not any(example.fresh for example in drills):
        raise TooLittleData(
            f"nothing new to train on: {serving} has learnt every verified answer "
            f"{passes:g} times over"
        )
    recipe = config.train.model_dump(include=set(TrainConfig.model_fields))
    cores = config.model.cores
    sharing = agent.spec.evolve.schedule == "asynchronous"
    tunable = agent.format.has_classes and agent.spec.tune_retriever
    return TrainingJob(
        agent=agent.name,
        spec=agent.spec,
        recipe=TrainConfig(**recipe | {"seed": seed, "minutes": minutes or recipe["minutes"]}),
        base=await asyncio.to_thread(download.weights, config.model.base),
        gguf=runtime.gguf,
        parent=agent.adapters.home(parent.adapter) if parent else None,
        examples=drills,
        quizzes=quizzes,
        tools=tuple(agent.toolbox.tools),
        threads=cores - cores // 2 if sharing else cores,
        embedder=runtime.embedder.folder if tunable and len(drills) >= FEWEST_TO_TUNE else None,
        setting=_setting(agent, config, drills),
        mentor=config.mentor,
    )


def lineage_of(
    agent: Agent, job: TrainingJob, saw: int, share: float, stages: Sequence[Staged] = ()
) -> Lineage:
    """The tasks and notes that a job and its stages show the trainer."""
    tasks, memories = job.lineage
    for stage in stages:
        tasks, memories = tasks.union(stage.tasks), memories.union(stage.notes)
    return Lineage(
        agent=agent.name,
        base=agent.adapters.base,
        parent=job.parent.name if job.parent else None,
        tasks=sorted(tasks),
        notes=[id for id in agent.memory.catalogue.notes if id in memories],
        saw=saw,
        held_out_below=share,
    )


def _setting(agent: Agent, config: Config, drills: Sequence[Example]) -> Setting | None:
    with suppress(HabitError):  # the config has changed since they were invented
        if any(example.memory.invention for example in drills):
            return setting_for(agent, config)
    return None


async def gather(
    agent: Agent, share: float, parent: Trained | None, rng: random.Random
) -> tuple[tuple[Example, ...], tuple[DecisionExample, ...]]:
    """Nothing in them is held out, or derives from what is."""
    prompter, spec = agent.prompter, agent.spec
    learnt = set(parent.tasks if parent else ())
    # A tuned retriever knows each task by heart, and would make it look too easy.
    deployment = replace(await agent.deployment(parent.adapter if parent else None), retriever=None)
    examples, quizzes = list[Example](), list[DecisionExample]()
    for page in (await agent.memory.current()).trainable(share, MOST_EXAMPLES, rng):
        for task in page:
            if (
                prompter.fits(task.input)
                and prompter.answer_size(task.answer) <= spec.max_output_tokens
            ):
                tools = len(examples) < WITH_TOOLS
                holdout = HoldoutFilter(share, task.draw)
                recall = await agent.recall(task.input, deployment, holdout, templates=tools)
                recall = _fit_for(task, recall)
                context = prompter.context(_without_twins(selection.select(prompter, recall, {})))
                fresh = not parent or task.task not in learnt or task.since > parent.saw
                examples.append(
                    Example(memory=task, shown=context.shown, notes=context.notes, fresh=fresh)
                )
                if spec.select and len(quizzes) < MOST_QUIZZES:
                    quizzes += _on_selecting(agent, task, recall)
        await asyncio.sleep(0)
    quizzes += _on_writing(agent, HoldoutFilter(share)) if spec.write else ()
    quizzes += _on_maintaining(agent, HoldoutFilter(share)) if spec.maintain else ()
    return tuple(examples), tuple(quizzes)


def _fit_for(task: Memory, recall: Recall) -> Recall:
    """Less what was made from its answer; and no template may teach it to ignore the owner."""
    owners = [offer.note.id for offer in recall.offers if offer.note.noted.author == "owner"]
    return recall.without_what_came_of(task).without(owners if task.invention else ())


def _without_twins(recall: Recall) -> Recall:
    """Each turn of a prompt is trained, so none may be another's twin in case or punctuation."""
    firsts = {
        split_hash(one.input): place for place, one in reversed([*enumerate(recall.neighbours)])
    }
    return recall.ordered(sorted(firsts.values()))


def _on_selecting(agent: Agent, task: Memory, recall: Recall) -> Iterator[DecisionExample]:
    """By its value; or, with none measured, by whether its answer has the right one's outline."""
    format, answers = agent.format, {memory.id: memory.answer for memory in recall.neighbours}
    for id, question in selection.questions(agent.prompter, recall).items():
        if value := recall.values.get(id):
            helps, why = value > 0, f"its measured value is {value:+.2f}"
        elif id in answers:
            helps = format.outline(answers[id]) == format.outline(task.answer)
            why = f"its answer is {'like' if helps else 'unlike'} the right one"
        else:
            continue
        best = YES if helps else NO
        yield _quiz("select", question, (YES, NO), why, best, id)


def _on_writing(agent: Agent, holdout: HoldoutFilter) -> Iterator[DecisionExample]:
    bank = agent.memory
    notes = (note for note in bank.catalogue.notes.values() if not note.hidden_from(holdout))
    written = [
        (value, note.id, decision)
        for note in notes
        if (decision := note.noted.decision)
        and not bank.trajectories.invalid_state(note)
        and (value := bank.value_of(note.id, holdout).value) is not None
    ]
    written.sort(key=lambda one: -one[0])
    for place, (value, id, decision) in enumerate(written):
        if value <= 0 or place < math.ceil(BEST_WRITTEN * len(written)):
            why = f'the note on "{decision.choice}" came to have the value {value:+.2f}'
            best = decision.choice if value > 0 else NOTHING
            yield _quiz("write", decision.question, decision.options, why, best, id)


def _on_maintaining(agent: Agent, holdout: HoldoutFilter) -> Iterator[DecisionExample]:
    bank = agent.memory
    for look_up in bank.catalogue.look_ups:
        ids, decision = (look_up.found, look_up.memory), look_up.decision
        if any(bank.catalogue.notes[id].hidden_from(holdout) for id in ids):
            continue
        worths = [bank.value_of(id, holdout) for id in ids]
        facts = [
            f"the {place} was picked {len(worth.rewards)} times and "
            + ("is unmeasured" if worth.value is None else f"has the value {worth.value:+.2f}")
            for place, worth in zip(("first", "second"), worths, strict=True)
        ]
        best = MERGE if MERGE in decision.options else KEEP
        if RETIRE in decision.options and (worths[1].value or 0) < 0:
            best = RETIRE
        why = f"{'; '.join(facts)}; they are {look_up.similarity:.0%} alike"
        yield _quiz("maintain", decision.question, decision.options, why, best, *ids)


def _quiz(
    ability: str, question: str, options: tuple[str, ...], why: str, best: str, *about: str
) -> DecisionExample:
    """A small model makes nothing of figures alone, so the hindsight ends in a plain verdict."""
    hindsight = f"Hindsight: {why}. So answer: {best}"
    asked = {"ability": ability, "question": question, "options": options, "about": about}
    return DecisionExample.model_validate(asked | {"hindsight": hindsight, "best": best})
