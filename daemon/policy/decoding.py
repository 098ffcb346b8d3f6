"""Choosing tokens: the grammar says which may come, the model and the vote say which does."""

from collections.abc import Sequence

import numpy as np
from llguidance import LLMatcher
from numpy.typing import NDArray

from habitd.daemon.agent.policy import Favour, Generation, Request, Tokens
from habitd.daemon.policy.drafting import Drafts
from habitd.store.errors import HabitError

Logits = NDArray[np.float32]


class Decoding:
    """One answer under way. Until it is done, it waits for the logits that follow its tokens."""

    def __init__(self, request: Request, matcher: LLMatcher) -> None:
        self.request = request
        self.tokens: Tokens = ()
        self._matcher, self._drafts = matcher, Drafts(request.drafts)
        self._random = None if request.seed is None else np.random.default_rng(request.seed)
        self._probability, self._margins = 1.0, dict[int, float]()
        self._write_what_is_forced()

    @property
    def done(self) -> bool:
        return len(self.tokens) > self.request.max_tokens or self.request.stop in self.tokens[-1:]

    def guess(self, batch: int) -> Tokens:
        return self._drafts.guess(self.tokens, self.request.max_tokens - len(self.tokens), batch)

    def advance(self, guess: Tokens, logits: Sequence[Logits]) -> None:
        """`logits[n]` follows the first n guessed tokens, and holds only if those were right."""
        start = len(self.tokens)
        while not self.done and (new := self.tokens[start:]) == guess[: len(new)]:
            self._choose(logits[len(new)])
            self._write_what_is_forced()

    def generation(self) -> Generation:
        return Generation(
            tokens=self.tokens[: self.request.max_tokens + 1],
            probability=self._probability,
            closest_call=min(self._margins, key=self._margins.__getitem__, default=None),
        )

    def _write_what_is_forced(self) -> None:
        """What the grammar leaves no choice about costs no step of its own."""
        matcher = self._matcher
        while not self.done:
            if matcher.is_error():
                raise HabitError(f"the output's grammar failed: {matcher.get_error()[:300]}")
            forced = [self.request.stop] if matcher.is_stopped() else matcher.compute_ff_tokens()
            if not forced:
                return
            self._write(forced)

    def _choose(self, model_V: Logits) -> None:
        request, written = self.request, self.tokens
        allowed_V = np.frombuffer(self._matcher.compute_logit_bias(), np.uint8)[: len(model_V)] > 0
        logits_V = np.where(allowed_V, model_V, -np.inf)
        for token, bonus in vote_bonus(request.favours, written).items():
            logits_V[token] += bonus
        logits_V[[ban[-1] for ban in request.banned if ban[:-1] == written]] = -np.inf
        if not np.isfinite(logits_V.max()):
            raise HabitError("the model's scores are not numbers: its weights are damaged")
        token, share, margin = _pick(logits_V, self._random)
        self._probability *= share
        if np.isfinite(margin):
            self._margins[len(written)] = margin
        self._write([token])

    def _write(self, tokens: list[int]) -> None:
        self._matcher.consume_tokens([token for token in tokens if token != self.request.stop])
        self.tokens += tuple(tokens)


def vote_bonus(favours: Sequence[Favour], written: Tokens) -> dict[int, float]:
    """Each token gets the bonus of the best opening that it continues."""
    at = len(written)
    return {
        favour.opening[at]: favour.bonus
        for favour in sorted(favours, key=lambda favour: favour.bonus)
        if len(favour.opening) > at and favour.opening[:at] == written
    }


def _pick(logits_V: Logits, random: np.random.Generator | None) -> tuple[int, float, float]:
    """A token, its probability, and its lead over the best other."""
    # Below this cut the others together hold less than a ten-thousandth.
    likely_K = np.flatnonzero(logits_V > logits_V.max() - 21)
    weights_K = np.exp(logits_V[likely_K].astype(np.float64) - logits_V.max())
    shares_K = weights_K / weights_K.sum()
    place = random.choice(len(shares_K), p=shares_K) if random else shares_K.argmax()
    token = int(likely_K[place])
    chosen, logits_V[token] = logits_V[token], -np.inf
    return token, float(shares_K[place]), float(chosen - logits_V.max())
