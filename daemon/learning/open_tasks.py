"""Finds the tasks that have no verified answer, and what a teacher may know about each."""

import asyncio
import re
from collections.abc import Collection, Iterator
from dataclasses import astuple, replace

from habitd.daemon.agent import selection
from habitd.daemon.agent.agent import Agent
from habitd.daemon.agent.generate import biases
from habitd.daemon.config.job import OPEN_SOURCES, OpenSource, OpenTask
from habitd.daemon.config.schema import Config
from habitd.daemon.memory.recall import Offer, Recall
from habitd.store.events import ChatContext, Trained
from habitd.store.experience import HoldoutFilter, Task, split_hash
from habitd.store.notes import Note
from habitd.store.reader import Reader
from habitd.store.wording import stance

SEARCHED, MOST = 5000, 1000  # of the latest tasks, and of the latest graded ones; in a job
HINTS = 2  # examples in the teacher's prompt; each costs as much time as the task does
BIASES = 32  # the strongest of a vote


def sources(config: Config) -> set[OpenSource]:
    """The kinds of open task that a job may hold."""
    train, retention = config.train, config.retention
    wanted = {one for one in OPEN_SOURCES if one in train.distill_from and train.distill_share}
    if retention.days and retention.keep_graded:  # each one's expiry would erase the adapter
        wanted.discard("unanswered")
    return wanted


async def open_tasks(
    agent: Agent,
    reader: Reader,
    wanted: Collection[OpenSource],
    share: float,
    parent: Trained | None,
) -> tuple[OpenTask, ...]:
    """New ones first, and then the best informed. None is held out, or derives from what is."""
    if not wanted or agent.actions.calls:  # a teacher cannot run the agent's tools
        return ()
    deployment = replace(await agent.deployment(parent.adapter if parent else None), retriever=None)
    learnt, found = set(parent.tasks if parent else ()), list[OpenTask]()

    def is_fresh(task: Task) -> bool:
        return not parent or task.id not in learnt or task.changed_seq > parent.saw

    candidates = [one for one in _candidates(agent, reader, share) if one[1] in wanted]
    candidates.sort(key=lambda one: (not is_fresh(one[0]), OPEN_SOURCES.index(one[1])))
    for task, source in candidates[:MOST]:
        recall = await agent.recall(task.input, deployment, HoldoutFilter(share))
        if not recall.rules:  # a rule has examples of its own
            found.append(_with_hindsight(agent, task, source, recall, fresh=is_fresh(task)))
        await asyncio.sleep(0)
    return tuple(found)


def named_by(comment: str, recall: Recall) -> set[str]:
    """The labels or tools that a comment asks for: in "not billing, it's sales", only sales."""
    clauses = re.split(r"[,.;:!?](?:\s|$)|\s(?:but|sondern)\s", comment)
    named = {name for clause in clauses if stance(clause)[1] for name in recall.named_in(clause)}
    # "Card arrival" also names a label `card`.
    return {one for one in named if not any(one in recall.named_in(n) for n in named - {one})}


def _candidates(agent: Agent, reader: Reader, share: float) -> Iterator[tuple[Task, OpenSource]]:
    """One task for each input: the one with a comment, or else the latest."""
    tasks = (*reader.answered(agent.name, SEARCHED), *reader.graded_episodes(agent.name, SEARCHED))
    seen = set[str]()
    for task in sorted(tasks, key=lambda task: (not _comment(agent, task), -task.seq)):
        if task.key in seen or not _stands_alone(task) or split_hash(task.input) < share:
            continue
        seen.add(task.key)
        # An answer that was retired, or that the config no longer admits, is not replaced.
        alike = reader.graded_alike(agent.name, task.key)
        if any(one.expected or one.upstream or (one.reward or 0) >= 0.5 for one in alike):
            continue
        if agent.prompter.fits(task.input):
            wrong = agent.memory.trajectories.about(task.input).rejected
            source: OpenSource = "rewards" if wrong else "unanswered"
            yield task, "comments" if _comment(agent, task) else source


def _stands_alone(task: Task) -> bool:
    """Whether it is in scope, and its answer rested on nothing but its input and memory."""
    chat, episode = task.framing or ChatContext(), task.episode
    framed = chat.system or chat.earlier or chat.steps or chat.tools or chat.json_schema
    return bool(episode and not (framed or episode.observed or episode.out_of_scope))


def _comment(agent: Agent, task: Task) -> Note | None:
    """The task's comment, if that is a tip and still stands."""
    catalogue = agent.memory.catalogue
    if not (note := catalogue.comment_on(task.id)) or note.noted.rules:
        return None
    live = agent.memory.notes.state(catalogue.notes[catalogue.survivor(note.id)]) == "live"
    return note if live else None


def _with_hindsight(
    agent: Agent, task: Task, source: OpenSource, recall: Recall, *, fresh: bool
) -> OpenTask:
    prompter, nearest = agent.prompter, next((m for m in recall.neighbours if not m.origin), None)
    rejected = agent.memory.trajectories.about(task.input).rejected
    bare = OpenTask(
        task=task.id,
        input=task.input,
        source=source,
        nearest=nearest.task if nearest else None,
        fresh=fresh,
    )
    if comment := _comment(agent, task):  # it outranks the notes on other tasks
        named = named_by(comment.noted.text, recall) if agent.format.has_classes else set()
        if len(named := named - {agent.format.choice(one) for one in rejected}) == 1:
            return bare.model_copy(update={"choice": named.pop(), "notes": (comment,)})
        recall = replace(recall, offers=(Offer(comment, 1.0, pinned=True),))
    view = selection.default_context(prompter, recall)
    # A vote favours what a note names, and so would favour what a comment denies.
    offers = (one for one in view.recall.offers if one.note in view.notes and not comment)
    votes = biases(prompter, replace(view.recall, offers=tuple(offers)), adapted=False)
    strongest = sorted(votes, key=lambda one: -one.bonus)[:BIASES]
    known = {"hints": tuple(view.shown[-HINTS:]), "notes": tuple(view.notes), "rejected": rejected}
    return bare.model_copy(update=known | {"biases": tuple(map(astuple, strongest))})
