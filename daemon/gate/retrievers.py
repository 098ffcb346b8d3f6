"""The paired test of a tuned retriever: how well the neighbours vote on held-out tasks.

It compares Brier scores. A count of right answers could not show a gain of a point or two on a few
hundred tasks.
"""

import asyncio
import statistics
from dataclasses import dataclass

from habitd.daemon.agent.forms import Form
from habitd.daemon.agent.recall import NEIGHBOURS, Recall
from habitd.daemon.agent.vote import ridge_weights, tally
from habitd.daemon.gate.verdict import SIGNIFICANT
from habitd.daemon.memory.retriever import POOL, reranked
from habitd.daemon.policy.embedder import Embedder
from habitd.daemon.roster import Agent
from habitd.daemon.stats import mean_test
from habitd.store.experience import Blind, Memory


@dataclass(frozen=True)
class Finding:
    kept: bool
    reason: str


async def weigh_retriever(agent: Agent, candidate: Embedder) -> Finding:
    index, incumbent = await agent.bank.current(), await agent.bank.retriever()
    blind, gains, leads = Blind(index.held_out_share), list[float](), list[int]()

    async def vote(task: Memory, retriever: Embedder | None) -> tuple[float, bool]:
        most = POOL if retriever else NEIGHBOURS
        recall = index.recall(task.input, index.vector(task), blind, most)
        if retriever:
            recall = await asyncio.to_thread(reranked, recall, retriever)
        return _marks(agent.form, recall, agent.form.choice(task.answer))

    for task in index.held_out():
        (ours, now), (theirs, before) = await vote(task, candidate), await vote(task, incumbent)
        gains.append(theirs - ours)
        leads.append(now - before)
    p, gain = mean_test(gains), statistics.fmean(gains or [0])
    return Finding(
        kept=p < SIGNIFICANT,
        reason=f"its vote fixed {leads.count(1)} and broke {leads.count(-1)} of {len(leads)} "
        f"held-out tasks, and its Brier score changed by {-gain:+.3f} (p = {p:.2g})",
    )


def _marks(form: Form, recall: Recall, right: str) -> tuple[float, bool]:
    """The vote's Brier score, and whether the right choice leads it."""
    choices = (form.choice(memory.answer) for memory in recall.neighbours)
    votes = tally(choices, ridge_weights(recall.similarity_N, recall.vectors_ND))
    own = votes.pop(right, 0.0)
    return (1 - own) ** 2 + sum(v * v for v in votes.values()), own > max([0, *votes.values()])
