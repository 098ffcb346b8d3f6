"""Builds the trainer's job: verified tasks as serving would show them, and memory decisions."""

import asyncio
import math
import random
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from habitd.daemon.agent import selection
from habitd.daemon.agent.agent import Agent, setting_for
from habitd.daemon.agent.judge import NO, NOTHING, YES
from habitd.daemon.agent.prompt import Prompter
from habitd.daemon.config.agent import Setting
from habitd.daemon.config.job import DecisionExample, Example, TrainConfig, TrainingJob
from habitd.daemon.config.report import TrainingReport
from habitd.daemon.config.schema import Config
from habitd.daemon.learning import rule_examples
from habitd.daemon.learning.open_tasks import open_tasks, sources
from habitd.daemon.learning.reflection.maintenance import KEEP, MERGE, RETIRE
from habitd.daemon.learning.services import Services
from habitd.daemon.memory.recall import Recall
from habitd.daemon.models import download
from habitd.daemon.models.teacher import teacher_files
from habitd.store.errors import HabitError
from habitd.store.events import Lineage, Staged, Trained
from habitd.store.experience import HoldoutFilter, Memory, split_hash

MOST_EXAMPLES = 20_000
WITH_TOOLS = 2000  # examples that are shown learnt tools too; each costs several embeddings
MOST_SELECTIONS = 1200  # decision examples about selecting a memory
BEST_WRITTEN = 0.3  # the share of measured notes that is taught as well written


class TooLittleData(HabitError):
    """There is not enough experience for a cycle."""


async def build_job(
    agent: Agent, services: Services, minutes: float | None, share: float
) -> TrainingJob:
    config, runtime = services.config, services.runtime
    if not runtime.gguf:
        raise TooLittleData("the remote model learns by memory alone, as `remote.adapters` is off")
    seed = config.train.seed + len(agent.adapters.all())
    serving = agent.adapters.serving().adapter
    parent = agent.adapters.trained(serving)
    examples, decisions = await _gather(agent, share, parent, random.Random(seed))
    if not examples:
        raise TooLittleData(
            "nothing to train on: no verified answer lies outside the held-out share"
        )
    unverified = await open_tasks(agent, services.reader, sources(config), share, parent)
    passes = TrainingReport.of(parent).passes if parent else 0
    fresh = any(one.fresh for one in examples) or any(one.fresh for one in unverified)
    if passes >= config.train.passes and not fresh:
        raise TooLittleData(
            f"nothing new to train on: {serving} has learnt every verified answer "
            f"{passes:g} times over"
        )
    recipe = config.train.model_dump(include=set(TrainConfig.model_fields))
    cores = config.model.cores
    sharing = agent.spec.evolve.schedule == "asynchronous"
    base = await asyncio.to_thread(download.weights, config.model.base)
    if config.train.teacher:  # now, so that its download takes none of the trainer's minutes
        await asyncio.to_thread(teacher_files, config.train.teacher, base)
    return TrainingJob(
        agent=agent.name,
        spec=agent.spec,
        recipe=TrainConfig(**recipe | {"seed": seed, "minutes": minutes or recipe["minutes"]}),
        base=base,
        gguf=runtime.gguf,
        parent=agent.adapters.home(parent.adapter) if parent else None,
        examples=examples,
        quizzes=decisions,
        open_tasks=unverified,
        tools=tuple(agent.toolbox.tools),
        threads=cores - cores // 2 if sharing else cores,
        setting=_setting(agent, config, examples),
        mentor=services.mentors.spec(agent.name),
        allowance=services.mentors.allowance(agent.name),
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


def _setting(agent: Agent, config: Config, examples: Sequence[Example]) -> Setting | None:
    with suppress(HabitError):  # the config has changed since they were invented
        if any(example.memory.invention for example in examples):
            return setting_for(agent, config)
    return None


async def _gather(
    agent: Agent, share: float, parent: Trained | None, rng: random.Random
) -> tuple[tuple[Example, ...], tuple[DecisionExample, ...]]:
    """The examples and the decision examples. None is held out, or derives from what is."""
    prompter, spec = agent.prompter, agent.spec
    learnt = set(parent.tasks if parent else ())
    absorbed = set(parent.notes if parent else ())
    # A tuned retriever knows each task by heart, and would make it look too easy.
    deployment = replace(await agent.deployment(parent.adapter if parent else None), retriever=None)
    examples, decisions = list[Example](), list[DecisionExample]()
    for page in (await agent.memory.current()).trainable(share, MOST_EXAMPLES, rng):
        for task in page:
            if not _fits(prompter, task):
                continue
            holdout, templates = HoldoutFilter(share, task.draw), len(examples) < WITH_TOOLS
            recall = await agent.recall(task.input, deployment, holdout, templates=templates)
            recall = _for_training(task, recall)
            view = prompter.context(_without_twins(selection.select(prompter, recall, {})))
            fresh = not parent or task.task not in learnt or task.since > parent.saw
            example = Example(memory=task, shown=view.shown, notes=view.notes, fresh=fresh)
            examples += await _under_rules(agent, example, recall, absorbed)
            if spec.select and len(decisions) < MOST_SELECTIONS:
                decisions += _on_selecting(agent, task, recall)
        await asyncio.sleep(0)
    verified = [one.memory for one in examples if not one.memory.invention]
    for note in (ruled := agent.memory.notes.with_rules(deployment.knowledge)):
        pairs = rule_examples.invented(agent, note, ruled, verified, rng)
        made = await asyncio.to_thread(list, pairs)
        fitting = (one for one in made if _fits(prompter, one.memory))
        examples += [one.model_copy(update={"fresh": note.id not in absorbed}) for one in fitting]
    decisions += _on_writing(agent, HoldoutFilter(share)) if spec.write else ()
    decisions += _on_maintaining(agent, HoldoutFilter(share)) if spec.maintain else ()
    return tuple(examples), tuple(decisions)


async def _under_rules(
    agent: Agent, example: Example, recall: Recall, absorbed: Collection[str]
) -> list[Example]:
    """The example, with the answers that newer rules give it and the memories that it shows."""
    memories, used = list[Memory | None](), set[str]()
    for memory in (example.memory, *example.shown):
        held = await agent.memory.rules.holding(memory.input, memory.since)
        memories.append(rule_examples.obeying(agent, memory, held, recall.neighbours))
        used |= {one.note.id for one in held if memories[-1] != memory}
    own, *shown = memories
    fresh = example.fresh or bool(used.difference(absorbed))
    changes = {"memory": own, "shown": (*filter(None, shown),), "rules": (*sorted(used),)}
    return [example.model_copy(update=changes | {"fresh": fresh})] if own else []


def _fits(prompter: Prompter, task: Memory) -> bool:
    most = prompter.spec.max_output_tokens
    return prompter.fits(task.input) and prompter.answer_size(task.answer) <= most


def _for_training(task: Memory, recall: Recall) -> Recall:
    """The recall less what was made from the task's answer.

    An invented task also loses the owner's notes: its answer would teach the model to ignore them.
    """
    owners = [offer.note.id for offer in recall.offers if offer.note.noted.author == "owner"]
    return recall.without_derived_from(task).without(owners if task.invention else ())


def _without_twins(recall: Recall) -> Recall:
    """Drops neighbours that repeat another but for case or punctuation, as each turn is trained."""
    hashes = [split_hash(one.input) for one in recall.neighbours]
    return recall.ordered(sorted(set(map(hashes.index, hashes))))


def _on_selecting(agent: Agent, task: Memory, recall: Recall) -> Iterator[DecisionExample]:
    """Labels each memory by its measured value, or else by its answer having the right outline."""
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
        yield _decision_example("select", question, (YES, NO), why, best, id)


def _on_writing(agent: Agent, holdout: HoldoutFilter) -> Iterator[DecisionExample]:
    """The best notes were worth writing, and those measured as useless were not."""
    memory = agent.memory
    notes = (note for note in memory.catalogue.notes.values() if not note.hidden_from(holdout))
    written = [
        (value, note.id, decision)
        for note in notes
        if (decision := note.noted.decision)
        and not memory.trajectories.invalid_state(note)
        and (value := memory.value_of(note.id, holdout).value) is not None
    ]
    written.sort(key=lambda one: -one[0])
    for place, (value, id, decision) in enumerate(written):
        if value <= 0 or place < math.ceil(BEST_WRITTEN * len(written)):
            why = f'the note on "{decision.choice}" came to have the value {value:+.2f}'
            best = decision.choice if value > 0 else NOTHING
            yield _decision_example("write", decision.question, decision.options, why, best, id)


def _on_maintaining(agent: Agent, holdout: HoldoutFilter) -> Iterator[DecisionExample]:
    memory = agent.memory
    for look_up in memory.catalogue.look_ups:
        ids, decision = (look_up.found, look_up.memory), look_up.decision
        if any(memory.catalogue.notes[id].hidden_from(holdout) for id in ids):
            continue
        values = [memory.value_of(id, holdout) for id in ids]
        facts = [
            f"the {place} was picked {len(one.rewards)} times and "
            + ("is unmeasured" if one.value is None else f"has the value {one.value:+.2f}")
            for place, one in zip(("first", "second"), values, strict=True)
        ]
        best = MERGE if MERGE in decision.options else KEEP
        if RETIRE in decision.options and (values[1].value or 0) < 0:
            best = RETIRE
        why = f"{'; '.join(facts)}; they are {look_up.similarity:.0%} alike"
        yield _decision_example("maintain", decision.question, decision.options, why, best, *ids)


def _decision_example(
    ability: str, question: str, options: tuple[str, ...], why: str, best: str, *about: str
) -> DecisionExample:
    """A small model makes nothing of figures alone, so the hindsight ends in a plain verdict."""
    hindsight = f"Hindsight: {why}. So answer: {best}"
    asked = {"ability": ability, "question": question, "options": options, "about": about}
    return DecisionExample.model_validate(asked | {"hindsight": hindsight, "best": best})
