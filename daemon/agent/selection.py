"""Selects which of the recalled memories the model is shown."""

import asyncio
import random
from collections.abc import Mapping
from dataclasses import replace

from habitd.daemon.agent.generate import Actor
from habitd.daemon.agent.judge import NO, YES, decide, question
from habitd.daemon.agent.prompt import PromptContext, Prompter
from habitd.daemon.memory.recall import Offer, Recall

RUNNERS_UP = 2  # examples that the model is asked about, beyond those that can be shown
FLIP = 0.1  # the chance that a pick is reversed, to measure what it is worth
# What a value of 1, the model's yes, and the encoder's certain choice are worth in similarity.
VALUE_WEIGHT, OPINION_WEIGHT, PREDICTED_WEIGHT = 0.2, 0.1, 0.3


def questions(prompter: Prompter, recall: Recall) -> dict[str, str]:
    """A question for each candidate, by id. Examples omit their answers, which cost far more."""
    examples = recall.neighbours[: prompter.spec.memories + RUNNERS_UP]
    texts = {memory.id: memory.input for memory in examples}
    texts |= {offer.note.id: offer.note.noted.text for offer in recall.offers if not offer.pinned}
    return {id: question(Task=recall.input, Memory=text) for id, text in texts.items()}


async def opinions(actor: Actor, recall: Recall) -> dict[str, float]:
    """The model's probability that each candidate helps."""
    asked = questions(actor.prompter, recall) if actor.prompter.spec.select else {}
    answers = await asyncio.gather(*(decide(actor, "select", q, (YES, NO)) for q in asked.values()))
    return {
        id: probability if decision.choice == YES else 1 - probability
        for id, (decision, probability) in zip(asked, answers, strict=True)
    }


def select(prompter: Prompter, recall: Recall, opinions: Mapping[str, float]) -> Recall:
    """The examples in order of merit, and only the notes that are to be shown."""
    lowest = min(opinions.values(), default=0.0)

    def merit(place: int) -> float:
        id, answer = recall.neighbours[place].id, recall.neighbours[place].answer
        judged = OPINION_WEIGHT * opinions.get(id, lowest) + VALUE_WEIGHT * recall.values.get(id, 0)
        if recall.predicted:
            judged += PREDICTED_WEIGHT * recall.predicted.get(prompter.format.choice(answer), 0)
        return float(recall.relevance_N[place]) + judged

    def wanted(offer: Offer) -> bool:
        id, noted = offer.note.id, offer.note.noted
        if noted.author == "owner":  # shown, unless it is established and the model says no
            return id not in recall.established or opinions.get(id, 1) >= 0.5
        if offer.adopted:
            return True
        if id in recall.values:
            return recall.values[id] >= 0 and (not offer.note.is_guess or id in recall.proven)
        if id in opinions:
            return opinions[id] >= 0.5
        return not offer.note.is_guess or not prompter.spec.attribute

    ranked = recall.ordered(sorted(range(len(recall.neighbours)), key=merit, reverse=True))
    return replace(ranked, offers=tuple(o for o in recall.offers if o.pinned or wanted(o)))


def default_context(prompter: Prompter, recall: Recall) -> PromptContext:
    """What the prompt shows of a recall, without asking the model."""
    return prompter.context(select(prompter, recall, {}))


def randomised(
    prompter: Prompter, offered: Recall, selected: Recall, rng: random.Random
) -> tuple[Recall, dict[str, float]]:
    """Now and then leaves a pick out or lets a note in, so that their values can be measured.

    Also returns the chance that each of those memories had of being picked.
    """
    picks = [memory.id for memory in selected.neighbours[: prompter.spec.memories]]
    picks += [offer.note.id for offer in selected.offers]
    chances = {id: 1 - FLIP for id in picks if id in offered.established}
    chances |= {offer.note.id: FLIP for offer in offered.offers if offer.note.id not in picks}
    left_out = {id for id, chance in chances.items() if rng.random() >= chance}
    return replace(selected, offers=offered.offers).without(left_out), chances
