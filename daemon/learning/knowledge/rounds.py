"""SPLICE's knowledge round: reflect, replay, keep what gains consistently, and validate it."""

import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from statistics import fmean

from habitd.daemon.agent.generate import Actor
from habitd.daemon.agent.router import Deployment
from habitd.daemon.evaluation.comparison import compare
from habitd.daemon.evaluation.evaluator import ENOUGH, Trial
from habitd.daemon.evaluation.gate import Evidence
from habitd.daemon.evaluation.suite import EvalSuite
from habitd.daemon.learning.knowledge.optimisers import VIEWS, Optimiser
from habitd.daemon.learning.practice.sources import trainable
from habitd.store.events import Evolved, Noted
from habitd.store.experience import HoldoutFilter, Memory
from habitd.store.log import Log
from habitd.store.notes import Note

BATCH = 8  # a task and its neighbours, so that a note is tried on more than its own
FAILURES = 3  # that one round reflects on, the lowest scores first
EVIDENCE = 3  # tasks that one round draws on

Score = Callable[[Sequence[float]], float]


def common_gain(gains: Sequence[float]) -> float:
    """What any two views gain at least, on average. One lucky view counts for nothing."""
    return fmean(map(min, combinations(gains, 2)))


@dataclass(frozen=True)
class Replays:
    """One task with the present knowledge, and with each view's candidate beside that."""

    task: Memory
    before: Trial
    after: Sequence[Trial]

    @property
    def gains(self) -> list[float]:
        return [trial.score - self.before.score for trial in self.after]


@dataclass(frozen=True)
class ReplayResults:
    views: Sequence[Sequence[Note]]
    replays: Sequence[Replays]

    def helpful(self, score: Score = common_gain) -> list[tuple[Memory, list[Note]]]:
        """The best tasks, each with the notes that it gained by, if those cost no others."""
        found = []
        for task, notes in self._evidence(score, 1):
            fair = [note for note in notes if self._gain_elsewhere(note) >= 0]
            fair.sort(key=lambda note: (-self._gain_elsewhere(note), len(note.noted.text)))
            found += [(task, fair)] if fair else []
        return found

    def noisy(self) -> list[Note]:
        """The consistently harmful notes. Gains are negated first, as C(-Δ) is not -C(Δ)."""
        return [note for _, notes in self._evidence(common_gain, -1) for note in notes]

    def _evidence(self, score: Score, sign: int) -> list[tuple[Memory, list[Note]]]:
        scored = [(score([sign * gain for gain in one.gains]), one) for one in self.replays]
        best = sorted((pair for pair in scored if pair[0] > 0), key=lambda pair: -pair[0])
        return [(one.task, self._credited(one, sign)) for _, one in best[:EVIDENCE]]

    def _credited(self, replays: Replays, sign: int) -> list[Note]:
        return [note for note, gain in self._credits(replays) if gain * sign > 0]

    def _gain_elsewhere(self, note: Note) -> float:
        """A note's net gain on other tasks. On its own task, it all but holds the answer."""
        others = (one for one in self.replays if one.task.task != note.noted.task)
        return sum(gain for one in others for to, gain in self._credits(one) if to == note)

    def _credits(self, replays: Replays) -> Iterator[tuple[Note, float]]:
        """A task's gain goes to the note that was written on it, or else to all that it saw."""
        for notes, trial, gain in zip(self.views, replays.after, replays.gains, strict=True):
            seen = [note for note in notes if note.id in trial.outcome.picked]
            own = [note for note in seen if note.noted.task == replays.task.task]
            yield from ((note, gain) for note in own or seen)


class Rounds:
    """Runs knowledge rounds. All state is in the `earlier` rounds, so it resumes from the log.

    Notes apply to few tasks, and often to no held-out one. So an update that costs nothing there
    is not thrown away: it waits, unserved, and is validated again together with the next.
    """

    def __init__(
        self,
        suite: EvalSuite,
        optimiser: Optimiser,
        log: Log,
        weights: str,
        earlier: Iterable[Evolved],
        rng: random.Random,
    ) -> None:
        self.agent, self._suite, self._evaluator = suite.evaluator.agent, suite, suite.evaluator
        self._optimiser, self._log, self._weights, self._rng = optimiser, log, weights, rng
        self._drafted: dict[str, int] = {}  # the same words keep their id, as trials are kept
        self.forget()
        for round in earlier:
            self.record(round)

    def forget(self) -> None:
        self.waiting = frozenset[str]()
        self._tried: dict[str, int] = {}
        self._seeds: list[Memory] | None = None

    def record(self, round: Evolved) -> None:
        self.waiting = frozenset(round.waiting)
        self._tried |= dict.fromkeys(round.tasks, round.saw)

    async def next(self, incumbent: Deployment) -> Evolved | None:
        """The next round, for the caller to log and `record`. None when no task is left."""
        saw = self._log.head.seq
        if not (batch := await self._batch()):
            return None
        present = incumbent.adopting(self.waiting)
        solved = list(zip(batch, await self._evaluator.run(present, batch), strict=True))
        failures = [pair for pair in solved if not pair[1].right and self._is_new(pair[0])]
        failures.sort(key=lambda pair: pair[1].score)
        put_off = {task.task for task, _ in failures[FAILURES:]}
        actor = Actor(self.agent.prompter, self._evaluator.policy, incumbent.gguf)
        drafts = [await self._optimiser.reflect(*pair, actor) for pair in failures[:FAILURES]]
        views = [self._candidate(drafts, view) for view in range(VIEWS)]
        round = Evolved(
            agent=self.agent.name,
            weights=self._weights,
            saw=saw,
            tasks=tuple(task.task for task in batch if task.task not in put_off),
            candidates=sum(map(len, views)),
            waiting=tuple(sorted(self.waiting)),
        )
        return await self.settle(round, incumbent, views, solved)

    async def settle(
        self,
        round: Evolved,
        incumbent: Deployment,
        views: Sequence[Sequence[Note]],
        solved: Sequence[tuple[Memory, Trial]],
    ) -> Evolved:
        """Replays the candidates, and validates the helpful ones. Returns the completed round."""
        present = incumbent.adopting(self.waiting)
        replays = [await self._replay(present, views, *pair) for pair in solved]
        results = ReplayResults(views, replays)
        kept = await self.keep(await self.consolidate(results))
        noise = await self.keep(note.noted for note in results.noisy())
        round = round.model_copy(update={"kept": kept, "noise": noise})
        if (updated := present.adopting(kept)) == incumbent:
            return round

        now, so_far = [await compare(self._suite, one, incumbent) for one in (updated, present)]
        together = tuple(sorted(self.waiting.union(kept)))
        outcome: dict[str, object] = {} if updated == present else {"update": now.update}
        if is_adopted(now):  # perhaps only because more tasks are held out by now
            outcome = {"update": now.update, "adopted": together, "waiting": ()}
        elif now.lead >= so_far.lead:
            outcome |= {"waiting": together}
        return round.model_copy(update=outcome)

    async def consolidate(self, results: ReplayResults) -> list[Noted]:
        return [
            await self._optimiser.fold(task, [note.noted for note in notes])
            for task, notes in results.helpful()
        ]

    async def keep(self, drafts: Iterable[Noted]) -> tuple[str, ...]:
        """Logs drafts as candidates, unseen by live tasks. Returns their ids, less the retired."""
        notes, drafts = self.agent.memory.notes, list(drafts)
        await self._log.append(*notes.new(drafts), *filter(self._has_a_hidden_twin, drafts))
        await self.agent.memory.current()
        twins = filter(None, map(notes.twin, drafts))
        return tuple({one.id: 0 for one in twins if notes.state(one) in ("live", "candidate")})

    async def _batch(self) -> list[Memory]:
        if (seeds := self._seeds) is None:  # the owner's tasks come first
            seeds = self._seeds = await trainable(self.agent, self._rng)
            seeds.sort(key=lambda task: not task.invention)
        while seeds:
            if self._is_new(seed := seeds[-1]) and self._evaluator.can_check(seed):
                index = await self.agent.memory.current()
                holdout = HoldoutFilter(self._evaluator.share, seed.draw)
                near = index.recall(seed.input, index.vector(seed), holdout).neighbours
                return [seed, *filter(self._evaluator.can_check, near)][:BATCH]
            seeds.pop()
        return []

    def _is_new(self, task: Memory) -> bool:
        return self._tried.get(task.task, -1) < task.since

    def _has_a_hidden_twin(self, draft: Noted) -> bool:
        """Whether the same note came from a held-out task, so that validation never sees it."""
        notes, held_out = self.agent.memory.notes, HoldoutFilter(self._evaluator.share)
        twin = notes.twin(draft)
        return bool(twin and twin.hidden_from(held_out) and notes.state(twin) == "live")

    def _candidate(self, drafts: Sequence[Sequence[Noted]], view: int) -> list[Note]:
        """That view's note on each failure."""
        distinct = {own[view].text: own[view] for own in drafts if own[view:]}
        return [
            Note(self._drafted.setdefault(text, -1 - len(self._drafted)), noted)
            for text, noted in distinct.items()
        ]

    async def _replay(
        self, present: Deployment, views: Sequence[Sequence[Note]], task: Memory, before: Trial
    ) -> Replays:
        """Runs one task under each view in turn, as those prompts differ only at the end."""
        deployments = (replace(present, drafts=tuple(notes)) for notes in views)
        after = [(await self._evaluator.run(one, [task]))[0] for one in deployments]
        return Replays(task, before, after)


def is_adopted(evidence: Evidence) -> bool:
    """Notes have no probation, so they need a proof wherever enough tasks could give one."""
    if evidence.held_out < ENOUGH:
        return evidence.lead > 0 <= evidence.owners_lead
    tie = evidence.lead >= 0 and evidence.cheaper
    return evidence.owners_lead >= 0 and (evidence.proved or tie)
