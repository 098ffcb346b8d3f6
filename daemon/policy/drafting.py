"""Guessing an answer's next tokens from texts that it may resemble.

The model checks a whole guess in one step, so a guess changes the time and never the answer.
"""

from collections.abc import Sequence

import numpy as np

from habitd.daemon.agent.policy import Tokens

LONGEST = 24
SHORTEST = 3  # llama.cpp's CPU kernels take as long for two or three tokens as for four
STEP_COST = 2  # in tokens: what a step costs beyond the tokens that it reads
DOUBT = 0.05  # the weight of all that no draft says
_START, _END = -1, -2


class Drafts:
    """Each place in a draft votes for its next token, by how long it has matched the answer."""

    def __init__(self, likeliest_first: Sequence[Tokens]) -> None:
        framed = [(_START, *draft, _END) for draft in likeliest_first or [()]]
        self._tokens_T = np.concatenate(framed)
        self._trust_T = np.repeat(1 / np.arange(1, len(framed) + 1), list(map(len, framed)))

    def guess(self, written: Tokens, most: int, batch: int = 1) -> Tokens:
        """As many tokens as are likely enough to pay for themselves.

        A batch shares the cost of its steps, so there a guess has less to save.
        """
        worthwhile = batch / (batch + STEP_COST)
        matched_T = np.zeros(len(self._tokens_T), int)
        guess, chance, news = list[int](), 1.0, (_START, *written)[-8:]
        while len(guess) < min(most, LONGEST):
            for token in news:
                matched_T = np.where(self._tokens_T == token, np.roll(matched_T, 1) + 1, 0)
            if not len(places := np.flatnonzero(matched_T)):
                break
            weights = self._trust_T[places] * np.minimum(matched_T[places], 8) ** 2
            options, which = np.unique(self._tokens_T[places + 1], return_inverse=True)
            votes = np.bincount(which, weights)
            chance *= votes.max() / (votes.sum() + DOUBT)
            news = (int(options[votes.argmax()]),)
            if chance < worthwhile or news == (_END,):
                break
            guess += news
        return tuple(guess) if len(guess) >= SHORTEST else ()
