"""Whether the model can tell which recalled example has the right answer's outline.

It is asked in three ways, with the adapter that was taught to select. A row is right if the example
that is then ranked first has that outline, which is what `select` is trained towards.
"""

import argparse
import asyncio
from statistics import fmean

from common.harness import gain
from common.lab import Row, open_lab
from habitd.daemon.agent import selection
from habitd.daemon.agent.agent import Agent
from habitd.daemon.agent.generate import Actor
from habitd.daemon.agent.judge import NO, YES, complete, decide, one_of, question
from habitd.daemon.memory.recall import Recall
from habitd.store.outputs import Output
from quality import ablation

ROWS, CANDIDATES = 60, 4
_PICK = "Say which memory helps the most with the task."


def measure(options: argparse.Namespace) -> dict[str, float]:
    run = ablation.run_for(options)
    ablation.prepare(run, options.minutes)
    rows = run.stream.rows("train")[ablation.EXAMPLES + ablation.STREAMED :][
        : options.test_rows or ROWS
    ]

    async def rank() -> list[dict[str, bool]]:
        async with open_lab(run, "full", **ablation.FULL) as lab:
            gguf = lab.agent.adapters.serving().gguf
            actor = Actor(lab.agent.prompter, lab.core.runtime.background, gguf)
            return [await _firsts(lab.agent, actor, row) for row in rows]

    found = run.once(f"selection-{len(rows)}", rank)
    right = {way: [one[way] for one in found] for way in found[0]}
    figures = {way: fmean(scores) for way, scores in right.items()}
    for way in WAYS:
        figures |= gain(f"{way}_gain", right[way], right["relevance"])
    return figures


async def _firsts(agent: Agent, actor: Actor, row: Row) -> dict[str, bool]:
    recall = await agent.recall(row["input"], await agent.in_service())
    recall = recall.ordered(range(min(CANDIDATES, len(recall.neighbours))))
    recall = recall.without([one.note.id for one in recall.offers])
    outline = agent.format.outline(agent.format.check(Output.of(row["expected"])))
    fits = {one.id: agent.format.outline(one.answer) == outline for one in recall.neighbours}

    def first(opinions: dict[str, float]) -> bool:
        return fits[selection.select(agent.prompter, recall, opinions).neighbours[0].id]

    found = {"relevance": first({}), "any": any(fits.values())}
    if len({*fits.values()}) == 1:  # no order could matter
        return found | dict.fromkeys(WAYS, found["any"])
    return found | {way: first(await ask(actor, recall)) for way, ask in WAYS.items()}


async def _with_answers(actor: Actor, recall: Recall) -> dict[str, float]:
    asked = [
        question(Task=recall.input, Memory=one.input, Answer=str(one.answer))
        for one in recall.neighbours
    ]
    said = await asyncio.gather(*(decide(actor, "select", one, (YES, NO)) for one in asked))
    chances = (sure if decision.choice == YES else 1 - sure for decision, sure in said)
    return {one.id: chance for one, chance in zip(recall.neighbours, chances, strict=True)}


async def _from_a_list(actor: Actor, recall: Recall) -> dict[str, float]:
    """As in the paper, the model sees all candidates at once."""
    listed = {str(place): one for place, one in enumerate(recall.neighbours, 1)}
    asked = question(Task=recall.input, **{f"Memory {n}": one.input for n, one in listed.items()})
    reply = await complete(actor, "pick", _PICK, asked, one_of([*listed]), 4, [*listed])
    return {one.id: float(place == reply.text) for place, one in listed.items()}


WAYS = {"yes_or_no": selection.opinions, "with_answers": _with_answers, "list": _from_a_list}
