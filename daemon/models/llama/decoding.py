"""Constrained decoding, with speculative drafts from texts that the answer may resemble."""

import math
import sys
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from llguidance import LLMatcher
from numpy.typing import NDArray

from habitd.daemon.models.base import Generation, LogitBias, TokenRequest, Tokens
from habitd.store.errors import HabitError

LONGEST = 24  # tokens of a guess
SHORTEST = 3  # llama.cpp's CPU kernels take as long for two or three tokens as for four
STEP_COST = 2  # in tokens: what a step costs beyond the tokens that it reads
SMOOTHING = 0.05  # the weight of all the tokens that no draft proposes
_START, _END = -1, -2

Logits = NDArray[np.float32]
Read = Callable[[Mapping[int, tuple[Tokens, int]]], Mapping[int, Sequence[Logits]]]
"""Brings numbered sequences to these tokens, and gives the logits after the last n of each."""


class Drafts:
    """Each position in a draft votes for its next token, by how long it has matched the answer."""

    def __init__(self, likeliest_first: Sequence[Tokens]) -> None:
        framed = [(_START, *draft, _END) for draft in likeliest_first or [()]]
        self._tokens_T = np.concatenate(framed)
        self._prior_T = np.repeat(1 / np.arange(1, len(framed) + 1), list(map(len, framed)))

    def guess(self, written: Tokens, most: int, batch: int = 1) -> Tokens:
        """Returns the next tokens, as far as they are likely enough to save time.

        A batch shares the cost of its steps, so there a guess has less to save.
        """
        worthwhile = batch / (batch + STEP_COST)
        matched_T = np.zeros(len(self._tokens_T), int)
        guess, chance, latest = list[int](), 1.0, (_START, *written)[-8:]
        while len(guess) < min(most, LONGEST):
            for token in latest:
                matched_T = np.where(self._tokens_T == token, np.roll(matched_T, 1) + 1, 0)
            if not len(ends := np.flatnonzero(matched_T)):
                break
            weights = self._prior_T[ends] * np.minimum(matched_T[ends], 8) ** 2
            options, which = np.unique(self._tokens_T[ends + 1], return_inverse=True)
            votes = np.bincount(which, weights)
            chance *= votes.max() / (votes.sum() + SMOOTHING)
            latest = (int(options[votes.argmax()]),)
            if chance < worthwhile or latest == (_END,):
                break
            guess += latest
        return tuple(guess) if len(guess) >= SHORTEST else ()


class Decoding:
    """One answer under way. Until it is done, it waits for the logits that follow its tokens."""

    def __init__(self, request: TokenRequest, matcher: LLMatcher) -> None:
        self.request = request
        self.tokens: Tokens = ()
        self._matcher, self._drafts = matcher, Drafts(request.drafts)
        self.log_likelihood: float | None = None  # of the request's reference
        self._random = None if request.seed is None else np.random.default_rng(request.seed)
        self._probability, self._margins = 1.0, dict[int, float]()
        self._write_forced()

    @property
    def done(self) -> bool:
        return len(self.tokens) > self.request.max_tokens or self.request.stop in self.tokens[-1:]

    @property
    def wants_scoring(self) -> bool:
        """Whether it has ended on another output than its reference."""
        return self.request.reference not in ((), self.tokens)

    def guess(self, batch: int) -> Tokens:
        return self._drafts.guess(self.tokens, self.request.max_tokens - len(self.tokens), batch)

    def advance(self, guess: Tokens, logits: Sequence[Logits]) -> None:
        """`logits[n]` follows the first n guessed tokens, and holds only if those were right."""
        start = len(self.tokens)
        while not self.done and (new := self.tokens[start:]) == guess[: len(new)]:
            self._choose(logits[len(new)])
            self._write_forced()

    def generation(self) -> Generation:
        if self.tokens == self.request.reference:
            self.log_likelihood = math.log(max(self._probability, sys.float_info.min))
        return Generation(
            tokens=self.tokens[: self.request.max_tokens + 1],
            probability=self._probability,
            closest_call=min(self._margins, key=self._margins.__getitem__, default=None),
            log_likelihood=self.log_likelihood,
        )

    def _write_forced(self) -> None:
        """Writes the tokens that the grammar forces, which need no step of the model."""
        matcher = self._matcher
        while not self.done:
            self._check_grammar()
            forced = [self.request.stop] if matcher.is_stopped() else matcher.compute_ff_tokens()
            if not forced:
                return
            self._write(forced)

    def _check_grammar(self) -> None:
        if self._matcher.is_error():
            raise HabitError(f"the output's grammar failed: {self._matcher.get_error()[:300]}")

    def _constrained(self, model_V: Logits) -> Logits:
        """The logits under the grammar, the biases and the bans."""
        request, written = self.request, self.tokens
        allowed_V = np.frombuffer(self._matcher.compute_logit_bias(), np.uint8)[: len(model_V)] > 0
        self._check_grammar()
        logits_V = np.where(allowed_V, model_V, -np.inf)
        for token, bonus in vote_bonus(request.biases, written).items():
            logits_V[token] += bonus
        logits_V[[ban[-1] for ban in request.banned if ban[:-1] == written]] = -np.inf
        if not np.isfinite(logits_V.max()):
            raise HabitError("the model's scores are not numbers: its weights are damaged")
        return logits_V

    def _choose(self, model_V: Logits) -> None:
        token, probability, margin = _pick(self._constrained(model_V), self._random)
        self._probability *= probability
        if np.isfinite(margin):
            self._margins[len(self.tokens)] = margin
        self._write([token])

    def _write(self, tokens: list[int]) -> None:
        self._matcher.consume_tokens([token for token in tokens if token != self.request.stop])
        self.tokens += tuple(tokens)


class Scoring(Decoding):
    """Follows the request's reference, and sums the log-probabilities that decoding gives it."""

    def __init__(self, request: TokenRequest, matcher: LLMatcher) -> None:
        self._sum, self._excluded = 0.0, False
        super().__init__(request, matcher)

    @property
    def done(self) -> bool:
        astray = self.tokens != self.request.reference[: len(self.tokens)]
        return self._excluded or astray or super().done

    @property
    def total(self) -> float | None:
        """None if decoding could not have written the reference."""
        return self._sum if self.tokens == self.request.reference else None

    def guess(self, batch: int) -> Tokens:
        return self.request.reference[len(self.tokens) : -1][:LONGEST]

    def _choose(self, model_V: Logits) -> None:
        logits_V, token = self._constrained(model_V), self.request.reference[len(self.tokens)]
        self._excluded = not np.isfinite(logits_V[token])
        if not self._excluded:
            logits_V -= logits_V.max()
            self._sum += float(logits_V[token]) - math.log(np.exp(logits_V).sum())
            self._write([token])


def finish(
    batch: Mapping[int, Decoding],
    read: Read,
    progress: Callable[[Decoding], None] = lambda _: None,
    *,
    guessing: bool = True,
) -> None:
    """Takes the decoding of each sequence to its end."""
    while active := {n: one for n, one in batch.items() if not one.done}:
        guesses = {n: one.guess(len(active)) if guessing else () for n, one in active.items()}
        wanted = {
            n: (one.request.prompt + one.tokens + guesses[n], 1 + len(guesses[n]))
            for n, one in active.items()
        }
        logits = read(wanted)
        for n, one in active.items():
            one.advance(guesses[n], logits[n])
            if one.done or one.request.stream:
                progress(one)


def vote_bonus(biases: Sequence[LogitBias], written: Tokens) -> dict[int, float]:
    """Each token gets the bonus of the best opening that it continues."""
    at = len(written)
    return {
        bias.opening[at]: bias.bonus
        for bias in sorted(biases, key=lambda bias: bias.bonus)
        if len(bias.opening) > at and bias.opening[:at] == written
    }


def _pick(logits_V: Logits, random: np.random.Generator | None) -> tuple[int, float, float]:
    """A token, its probability, and its lead over the best other."""
    # Below this cut the others together hold less than a ten-thousandth.
    likely_K = np.flatnonzero(logits_V > logits_V.max() - 21)
    weights_K = np.exp(logits_V[likely_K].astype(np.float64) - logits_V.max())
    softmax_K = weights_K / weights_K.sum()
    index = random.choice(len(softmax_K), p=softmax_K) if random else softmax_K.argmax()
    token = int(likely_K[index])
    chosen, logits_V[token] = logits_V[token], -np.inf
    return token, float(softmax_K[index]), float(chosen - logits_V.max())
