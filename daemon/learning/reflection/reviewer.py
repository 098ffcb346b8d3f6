"""The fast loop's second half, off the reply's path: credit, write, and now and then maintain."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from itertools import pairwise

import structlog

from habitd.daemon.agent.agent import Agent, AgentRegistry
from habitd.daemon.agent.generate import Actor
from habitd.daemon.agent.mentors import Mentors
from habitd.daemon.evaluation.online import is_rewarded, reward_of
from habitd.daemon.learning.reflection import maintenance, mentoring, writing
from habitd.daemon.learning.reflection.replays import replays
from habitd.daemon.models.base import Policy
from habitd.store.crashes import CrashGuard
from habitd.store.errors import Unavailable
from habitd.store.events import Credited, Event, Noted, Reviewed
from habitd.store.experience import Task, split_hash
from habitd.store.log import Log
from habitd.store.reader import Reader

logger = structlog.get_logger()

PAGE = 200  # of imported examples, which need no model
EPISODES = 16  # that are reviewed while an erasure would have to wait
MOST_LESSONS = 200  # the latest episodes of a burst, which the model is asked about
TRIES = 3  # at one piece of work, before it is passed over
MOST_NOTES = 2000  # of the agent's own: tools, and tips and skills together
MAINTAIN_EVERY = 30  # graded episodes
LOOK_UPS = 8  # each time
# A replay costs two answers. Most are kept for the owner's notes, which are in use unmeasured.
REPLAYS, GUESSES = 12, 2


class Reviewer:
    """Reviews graded tasks. Its position is logged, so failed or interrupted work is redone."""

    def __init__(
        self,
        agents: AgentRegistry,
        log: Log,
        reader: Reader,
        policy: Policy,
        guard: CrashGuard,
        mentors: Mentors,
    ) -> None:
        self.problem: str | None = None
        self._agents, self._log, self._reader, self._policy = agents, log, reader, policy
        self._guard, self._mentors = guard, mentors
        self.lock = asyncio.Lock()
        self._failures = Counter[tuple[str, str]]()

    async def catch_up(self) -> None:
        """Reviews every agent. One agent's failure holds up no other, and is raised at the end."""
        failures = []
        for agent in self._agents.values():
            try:
                await self.review(agent)
                due = self._reader.unmaintained(agent.name) >= MAINTAIN_EVERY
                what = f"the upkeep of {agent.name}'s memory (`habitd memory maintain` tries again)"
                if due and not self._guard.gives_up(f"upkeep-{agent.name}", what):
                    await self.maintain(agent, REPLAYS, GUESSES)
            except Exception as error:
                failures.append(error)
        self.problem = f"writing memories is failing: {failures[0]}" if failures else None
        if failures:
            raise failures[0]

    async def try_to_catch_up(self) -> None:
        """As `catch_up`, but a failure is only logged."""
        try:
            await self.catch_up()
        except Exception as error:
            logger.warning("writing memories is failing", cause=error)

    async def review(self, agent: Agent) -> None:
        """Reviews what was graded before this call, as feedback may never stop coming."""
        horizon, since = self._log.head.seq, 0
        while self._reader.last_review(agent.name, maintained=False) < horizon:
            async with self.lock:
                if not (tasks := self._reader.unreviewed(agent.name, EPISODES)):
                    return
                if not since and len(tasks) == EPISODES:
                    latest = self._reader.graded_episodes(agent.name, MOST_LESSONS)
                    since = min((task.graded_seq or 1 for task in latest), default=1)
                if not any(task.episode for task in tasks):
                    tasks = self._reader.unreviewed(agent.name, PAGE)
                await self._review_page(agent, tasks, since)

    async def maintain(self, agent: Agent, budget: int, guesses: int | None = None) -> Counter[str]:
        """Replays, retires and merges memories. Returns the count of each kind of action.

        Of the `budget` of replays, those past `guesses` go only to the owner's notes.
        """
        async with self.lock, self._attempt(f"upkeep-{agent.name}"):
            spec, saw, done = agent.spec, self._log.head.seq, Counter[str]()
            since = self._reader.last_review(agent.name, maintained=True)
            actor = Actor(agent.prompter, self._policy, agent.adapters.serving().gguf)

            def measured() -> list[str]:
                return self._reader.sampled_since(agent.name, since) if spec.attribute else []

            async def log(*events: Event) -> None:
                await self._log.append(*events)
                done.update(getattr(event, "action", event.kind) for event in events)

            if spec.write and spec.attribute and not agent.actions.acts:  # replays must prove them
                with self._limited_retries(agent, "mentoring"):
                    await log(*await self._mentors_notes(agent, since))
            if spec.attribute and spec.maintain:
                await log(*[refuted async for refuted in maintenance.refutations(agent)])
            if spec.attribute and budget and not agent.actions.acts:
                with self._limited_retries(agent, "replays"):
                    async for replay in replays(agent, self._policy, measured()):
                        await log(replay)
                        note = agent.memory.catalogue.notes.get(replay.memory)
                        owners = note and note.noted.author == "owner"
                        if done["replay"] >= (budget if owners else guesses or budget):
                            break
            if spec.maintain:
                await log(*[one async for one in maintenance.broken_rules(agent, self._reader)])
                await agent.memory.current()
                await log(*maintenance.retirements(agent, self._reader, measured()))
                with self._limited_retries(agent, "look-ups"):
                    async for events in maintenance.look_ups(agent, actor):
                        await log(*events)
                        if done["look-up"] == LOOK_UPS:
                            break
            await log(Reviewed(agent=agent.name, saw=saw, maintained=True))
            return done

    async def _mentors_notes(self, agent: Agent, since: int) -> list[Noted]:
        """On the episodes that were graded after event `since`."""
        async with self._mentors.open(agent.name) as mentor:
            if not mentor:
                return []
            latest = self._reader.graded_episodes(agent.name, MAINTAIN_EVERY)
            episodes = [task for task in latest if (task.graded_seq or 0) > since]
            return agent.memory.notes.new(await mentoring.lessons(agent, mentor, episodes))

    async def _review_page(self, agent: Agent, tasks: list[Task], since: int) -> None:
        """Reviews each episode with the examples before it. A new note is committed at once.

        An episode that was graded before event `since` gives no tip or skill.
        """
        ends = [n for n, task in enumerate(tasks, 1) if task.episode][:EPISODES] or [len(tasks)]
        events: list[Event] = []
        try:
            for start, end in pairwise([0, *ends]):
                work = f"review-{tasks[end - 1].seq}"
                suspect = self._guard.suspects(work)
                new = await self._review_last(agent, tasks[start:end], work, since)
                events += [*new, Reviewed(agent=agent.name, saw=tasks[end - 1].graded_seq or 0)]
                if suspect or any(isinstance(event, Noted) for event in new):
                    commit, events = self._log.append(*events), []
                    await commit
        finally:
            commit = self._log.append(*events)
        await commit

    async def _review_last(
        self, agent: Agent, tasks: list[Task], work: str, since: int
    ) -> list[Event]:
        events: list[Event] = []
        given_up = self._guard.gives_up(work, f"a review of {agent.name} (event {tasks[-1].seq})")
        with self._guard.attempt(work), self._limited_retries(agent, tasks[-1].id):
            if not given_up:
                await agent.memory.current()
                events += await self._credit(agent, tasks[-1])
                async for noted in self._write(agent, tasks, since):
                    events.append(noted)
        return events

    @asynccontextmanager
    async def _attempt(self, work: str) -> AsyncIterator[None]:
        with self._guard.attempt(work):
            yield
        self._guard.problems.pop(work, None)

    @contextmanager
    def _limited_retries(self, agent: Agent, work: str) -> Iterator[None]:
        """Raises a failure for the work to be retried: `TRIES` times, or for ever in an outage."""
        try:
            yield
        except Unavailable:
            raise
        except Exception as error:
            self._failures[agent.name, work] += 1
            if self._failures[agent.name, work] < TRIES:
                raise
            logger.error("a review was given up", agent=agent.name, of=work, cause=error)
        del self._failures[agent.name, work]

    async def _credit(self, agent: Agent, task: Task) -> list[Event]:
        episode = task.episode
        if not episode or episode.route == "remembered" or not (episode.picked or episode.chances):
            return []
        return [
            Credited(
                reward=await reward_of(agent, task),
                checker="reward" if is_rewarded(task) else "expected",
                draw=split_hash(task.input),
                **episode.model_dump(include={"agent", "id", "adapter", "picked", "chances"}),
            )
        ]

    async def _write(self, agent: Agent, tasks: list[Task], since: int) -> AsyncIterator[Noted]:
        if not agent.spec.write:
            return
        catalogue, new = agent.memory.catalogue, agent.memory.notes.new
        own = (note for note in catalogue.notes.values() if note.noted.author == "agent")
        held = Counter(n.noted.level for n in own if catalogue.standing(n.id).state == "live")
        tools = new([noted for task in tasks if (noted := writing.tool(agent, task))])
        for noted in tools[: max(MOST_NOTES - held["tool"], 0)]:
            yield noted
        recent = (tasks[-1].graded_seq or 0) >= since
        if tasks[-1].episode and recent and held["tip"] + held["skill"] < MOST_NOTES:
            actor = Actor(agent.prompter, self._policy, agent.adapters.serving().gguf)
            for noted in new(await writing.lessons(agent, actor, tasks[-1])):
                yield noted
