"""The fast loop's second half, off the reply's path: credit, write, and now and then maintain."""

import asyncio
from collections import Counter
from contextlib import aclosing, suppress

import structlog

from habitd.daemon.agent.actor import Actor
from habitd.daemon.agent.policy import Policy
from habitd.daemon.review import maintenance, writing
from habitd.daemon.review.replays import replays
from habitd.daemon.roster import Agent, Roster
from habitd.store.errors import HabitError, Unavailable
from habitd.store.events import Credited, Event, Noted, Reviewed
from habitd.store.experience import Task, draw
from habitd.store.log import Log
from habitd.store.reader import Reader

logger = structlog.get_logger()

PAGE = 200
TRIES = 3  # at writing about one task, before it is passed over
MOST_NOTES = 2000  # live ones of the agent's own
MAINTAIN_EVERY = 30  # graded episodes
REPLAYS, LOOK_UPS = 12, 8  # each time


class Reviewer:
    """Its place is in the log, so work that fails or is interrupted is done again."""

    def __init__(self, agents: Roster, log: Log, reader: Reader, policy: Policy) -> None:
        self.problem: str | None = None
        self._agents, self._log, self._reader, self._policy = agents, log, reader, policy
        self._turn = asyncio.Lock()
        self._failures = Counter[int]()

    async def catch_up(self) -> None:
        """One agent's failure holds up no other, and is raised at the end."""
        failures = []
        for agent in self._agents.values():
            try:
                await self.review(agent)
                if self._reader.unmaintained(agent.name) >= MAINTAIN_EVERY:
                    await self.maintain(agent)
            except Exception as error:
                failures.append(error)
        self.problem = f"writing memories is failing: {failures[0]}" if failures else None
        if failures:
            raise failures[0]

    async def try_to_catch_up(self) -> None:
        """For a command that must not fail with it."""
        with suppress(HabitError):
            await self.catch_up()
        if self.problem:
            logger.warning(self.problem)

    async def review(self, agent: Agent) -> None:
        async with self._turn:
            while tasks := self._reader.unreviewed(agent.name, PAGE):
                await agent.bank.current()
                # Imported examples need no model, and go a page at a time.
                tasks = tasks[: next((n + 1 for n, t in enumerate(tasks) if t.episode), PAGE)]
                events = [*await self._credit(agent, tasks[-1]), *await self._write(agent, tasks)]
                done = Reviewed(agent=agent.name, saw=tasks[-1].graded_seq or 0)
                await self._log.append(*events, done)

    async def maintain(self, agent: Agent, budget: int = REPLAYS) -> Counter[str]:
        """Returns how many there were of each kind of action."""
        async with self._turn:
            spec, saw, done = agent.prompter.spec, self._log.head.seq, Counter[str]()
            since = self._reader.last_review(agent.name, maintained=True)
            serving = agent.shelf.serving()
            actor = Actor(agent.prompter, self._policy, serving.gguf)

            if spec.attribute and budget and not agent.prompter.repertoire.acts:
                lately = self._reader.sampled_since(agent.name, since)
                async with aclosing(replays(agent, actor, serving.adapter, lately)) as replayed:
                    async for replay in replayed:
                        await self._log.append(replay)
                        done["replay"] += 1
                        if done["replay"] == budget:
                            break
            if spec.maintain:
                await agent.bank.current()
                measured = self._reader.sampled_since(agent.name, since) if spec.attribute else []
                harmful = [*maintenance.retirements(agent, self._reader, measured)]
                await self._log.append(*harmful)
                done["retire"] += len(harmful)
                async with aclosing(maintenance.look_ups(agent, actor)) as looked_up:
                    async for events in looked_up:
                        await self._log.append(*events)
                        done.update(getattr(event, "action", event.kind) for event in events)
                        if done["look-up"] == LOOK_UPS:
                            break
            await self._log.append(Reviewed(agent=agent.name, saw=saw, maintained=True))
            return done

    async def _credit(self, agent: Agent, task: Task) -> list[Event]:
        """By the later of the reward and the expected answer."""
        episode = task.episode
        if not episode or episode.route == "remembered" or not (episode.picked or episode.chances):
            return []
        rewarded = task.reward is not None and (task.reward_seq or 0) >= (task.expected_seq or 0)
        if rewarded:
            reward = task.reward or 0.0
        else:
            reward = float(await asyncio.to_thread(agent.form.same, episode.output, task.expected))
        return [
            Credited(
                reward=reward,
                checker="reward" if rewarded else "expected",
                draw=draw(task.input),
                **episode.model_dump(include={"agent", "id", "adapter", "picked", "chances"}),
            )
        ]

    async def _write(self, agent: Agent, tasks: list[Task]) -> list[Noted]:
        catalogue, last = agent.bank.catalogue, tasks[-1]
        own = (note for note in catalogue.notes.values() if note.noted.author == "agent")
        room = MOST_NOTES - sum(catalogue.standing(note.id).state == "live" for note in own)
        if room <= 0 or not agent.prompter.spec.write:
            return []
        notes = [noted for task in tasks if (noted := writing.tool(agent, task))]
        if last.episode:
            actor = Actor(agent.prompter, self._policy, agent.shelf.serving().gguf)
            try:
                notes += await writing.lessons(agent, actor, last)
            except HabitError as error:
                self._failures[last.seq] += not isinstance(error, Unavailable)
                if self._failures[last.seq] < TRIES:
                    raise
                logger.error("no tip was written", agent=agent.name, id=last.id, cause=str(error))
            self._failures.pop(last.seq, None)
        return agent.bank.notebook.new(notes)[:room]
