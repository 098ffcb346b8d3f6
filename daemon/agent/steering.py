"""What memory tells decoding, without a place in the prompt."""

from collections.abc import Sequence

from habitd.daemon.agent.history import said
from habitd.daemon.agent.policy import Favour, Tokens
from habitd.daemon.agent.prompt import Prompter
from habitd.daemon.agent.recall import RELEVANT, Recall
from habitd.daemon.agent.tools import CALL
from habitd.daemon.agent.vote import ridge_weights, tally
from habitd.store.events import Answer, Step
from habitd.store.experience import Memory

DESCRIPTION_WEIGHT = 0.25
"""A description votes as this share of an example: enough to find a tool that has none."""

CURIOSITY = 1.5
"""Logits for a first call if no tool has side effects: a small model would rather guess."""


def favours(
    prompter: Prompter, recall: Recall, steps: Sequence[Step] = (), *, adapted: bool
) -> tuple[Favour, ...]:
    form, repertoire = prompter.form, prompter.repertoire
    made = sum(not step.trial and not step.failed for step in steps)

    def choice(memory: Memory) -> str:
        """An answer that rested on a tool's result says nothing about this one."""
        if not memory.calls:
            return form.choice(memory.answer)
        sound = made < len(memory.calls) and not memory.corrected
        return f"{CALL}{memory.calls[made].call.tool}" if sound else ""

    weights_N = ridge_weights(recall.similarity_N, recall.vectors_ND)
    votes = tally(map(choice, recall.neighbours), weights_N)
    votes.pop("", None)
    for name, similarity in recall.described.items():
        votes[name] = max(votes.get(name, 0.0), DESCRIPTION_WEIGHT * similarity)
    # Or the vote would drown any tip. The model reads whether it speaks for or against them.
    votes |= dict.fromkeys(_named(recall), max(votes.values(), default=0.0))

    strength = form.vote_over_adapter if adapted else form.vote_over_base
    found = [
        Favour(opening=opening, bonus=strength * vote)
        for name, vote in votes.items()
        if vote > 0
        for opening in prompter.openings(name)
    ]
    if repertoire.calls and not repertoire.acts and not steps:
        found.append(Favour(opening=prompter.chat.tokenizer.text(CALL.strip()), bonus=CURIOSITY))
    return tuple(found)


def drafts(prompter: Prompter, recall: Recall, guess: Answer) -> tuple[Tokens, ...]:
    """An answer tends to follow a neighbour's, and to quote the input where it does not."""
    texts = [] if guess is None else [prompter.form.write(guess)]
    for memory in recall.neighbours:
        texts += [*map(said, memory.calls), prompter.form.write(memory.answer)]
    return tuple(map(prompter.chat.tokenizer.text, [*texts, recall.input]))


def _named(recall: Recall) -> list[str]:
    """The labels or tools that the notes in view speak of."""
    texts = [
        o.note.noted.advice or o.note.noted.text for o in recall.offers if o.relevance >= RELEVANT
    ]
    return [choice for text in texts for choice in recall.named_in(text)]
