"""What the neighbours tell decoding, without a place in the prompt."""

from habitd.daemon.agent.policy import Favour, Tokens
from habitd.daemon.agent.prompt import Prompter
from habitd.daemon.agent.recall import Recall
from habitd.daemon.agent.vote import ridge_weights, tally
from habitd.store.events import Answer

DESCRIPTION_WEIGHT = 0.25
"""A description votes as this share of an example: enough to find a tool that has none."""


def favours(prompter: Prompter, recall: Recall, *, adapted: bool) -> tuple[Favour, ...]:
    form = prompter.form
    choices = (form.choice(memory.answer) for memory in recall.neighbours)
    votes = tally(choices, ridge_weights(recall.similarity_N, recall.vectors_ND))
    for choice, similarity in recall.described.items():
        votes[choice] = max(votes.get(choice, 0.0), DESCRIPTION_WEIGHT * similarity)
    strength = form.vote_over_adapter if adapted else form.vote_over_base
    return tuple(
        Favour(opening=opening, bonus=strength * vote)
        for choice, vote in votes.items()
        if vote > 0
        for opening in prompter.openings(choice)
    )


def drafts(prompter: Prompter, input: str, recall: Recall, guess: Answer) -> tuple[Tokens, ...]:
    """An answer tends to follow a neighbour's, and to quote the input where it does not."""
    answers: list[Answer] = [] if guess is None else [guess]
    answers += [memory.answer for memory in recall.neighbours]
    texts = [prompter.form.write(answer) for answer in answers]
    return tuple(map(prompter.chat.tokenizer.text, [*texts, input]))
