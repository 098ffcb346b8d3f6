"""The paired test of an adapter: as served, against the incumbent, on held-out tasks."""

import asyncio
from collections.abc import Callable
from dataclasses import asdict, dataclass

from habitd.daemon.agent.loop import answer
from habitd.daemon.agent.policy import Policy
from habitd.daemon.agent.recall import Recall
from habitd.daemon.roster import Agent
from habitd.daemon.stats import sign_test
from habitd.store.adapters import SERVED
from habitd.store.events import Judged, Trained
from habitd.store.experience import Memory

SIGNIFICANT = 0.05
OVERWHELMING = 0.001  # strict enough that stopping early on it barely adds false promotions
ENOUGH = 50  # held-out tasks; with fewer, even a ten-point gain can hardly be significant
CHEAPER = 0.8
ROUND = 10


@dataclass
class Evidence:
    held_out: int
    tested: int = 0
    fixed: int = 0
    broke: int = 0
    tokens: int = 0
    incumbent_tokens: int = 0

    @property
    def settled(self) -> bool:
        """Whether the remaining tasks can be spared."""
        at_best = sign_test(self.fixed + self.held_out - self.tested, self.broke)
        lopsided = min(sign_test(self.fixed, self.broke), sign_test(self.broke, self.fixed))
        return lopsided < OVERWHELMING or (self.broke > self.fixed and at_best > 0.5)


@dataclass(frozen=True)
class Decision:
    promoted: bool
    reason: str
    provisional: bool = False


def decide(evidence: Evidence) -> Decision:
    if not evidence.tested:
        return Decision(False, "no graded task is held out yet, so nothing can show a gain")
    p = sign_test(evidence.fixed, evidence.broke)
    score = f"fixed {evidence.fixed} and broke {evidence.broke} of {evidence.tested} held-out tasks"
    if p < SIGNIFICANT:
        return Decision(True, f"{score}: a significant gain (p = {p:.2g})")
    if evidence.held_out < ENOUGH and evidence.fixed > evidence.broke:
        return Decision(
            True, f"{score}: too few to be sure, so it is provisional", provisional=True
        )
    cheaper = evidence.tokens < CHEAPER * evidence.incumbent_tokens
    if evidence.held_out >= ENOUGH and evidence.fixed >= evidence.broke and cheaper:
        return Decision(True, f"{score}: a tie, at clearly fewer tokens")
    return Decision(False, f"{score}: no significant gain (p = {p:.2g})")


async def judge(
    agent: Agent, policy: Policy, candidate: Trained, report: Callable[[float], None]
) -> Judged:
    index = await agent.bank.current()
    recall_for, tasks = (
        index.blindfolded(),
        sorted(index.held_out(), key=lambda memory: memory.draw),
    )
    ours = str(agent.shelf.home(candidate.adapter) / SERVED)
    theirs = agent.shelf.serving(without=candidate.adapter).gguf

    async def attempt(
        adapter: str | None, cases: list[tuple[Memory, Recall]]
    ) -> tuple[list[bool], int]:
        right, tokens = [], 0
        for task, recall in cases:
            outcome = await answer(agent.prompter, policy, task.input, recall, adapter)
            right.append(await asyncio.to_thread(agent.form.same, outcome.output, task.answer))
            tokens += outcome.prompt_tokens + outcome.output_tokens
        return right, tokens

    tasks = [task for task in tasks if agent.prompter.fits(task.input)]
    evidence = Evidence(held_out=len(tasks))
    while evidence.tested < len(tasks) and not evidence.settled:
        # In rounds, because each change of adapter empties the KV cache.
        batch = tasks[evidence.tested : evidence.tested + ROUND]
        cases = [(task, recall_for(task)) for task in batch]
        now, tokens = await attempt(ours, cases)
        before, old_tokens = await attempt(theirs, cases)
        evidence.tested += len(batch)
        evidence.fixed += sum(new > old for new, old in zip(now, before, strict=True))
        evidence.broke += sum(new < old for new, old in zip(now, before, strict=True))
        evidence.tokens += tokens
        evidence.incumbent_tokens += old_tokens
        report(evidence.tested / len(tasks))

    counts = {name: getattr(evidence, name) for name in ("held_out", "tested", "fixed", "broke")}
    return Judged(agent=agent.name, adapter=candidate.adapter, **counts, **asdict(decide(evidence)))
