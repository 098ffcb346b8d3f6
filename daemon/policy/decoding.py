"""Choosing tokens: the grammar says which may come, the model and the vote say which does."""

from collections.abc import Callable, Sequence

import numpy as np
from llguidance import LLMatcher
from numpy.typing import NDArray

from habitd.daemon.agent.policy import Favour, Generation, Request, Tokens
from habitd.store.errors import HabitError

Logits = NDArray[np.float32]


def decode(request: Request, matcher: LLMatcher, model: Callable[[Tokens], Logits]) -> Generation:
    random = None if request.seed is None else np.random.default_rng(request.seed)
    tokens: Tokens = ()
    probability, margins = 1.0, dict[int, float]()
    while len(tokens) <= request.max_tokens and tokens[-1:] != (request.stop,):
        if matcher.is_error():
            raise HabitError(f"the output's grammar failed: {matcher.get_error()[:300]}")
        # What the grammar leaves no choice about costs no step of its own.
        step = [request.stop] if matcher.is_stopped() else matcher.compute_ff_tokens()
        if not step:
            allowed_V = np.frombuffer(matcher.compute_logit_bias(), np.uint8) > 0
            logits_V = model(request.prompt + tokens)
            logits_V += vote_bonus(request.favours, tokens, len(logits_V))
            logits_V[~allowed_V[: len(logits_V)]] = -np.inf
            logits_V[[ban[-1] for ban in request.banned if ban[:-1] == tokens]] = -np.inf
            if not np.isfinite(logits_V.max()):
                raise HabitError("the model's scores are not numbers: its weights are damaged")
            token, share, margin = _choose(logits_V, random)
            probability *= share
            if np.isfinite(margin):
                margins[len(tokens)] = margin
            step = [token]
        matcher.consume_tokens([token for token in step if token != request.stop])
        tokens += tuple(step)
    closest = min(margins, key=margins.__getitem__, default=None)
    return Generation(
        tokens=tokens[: request.max_tokens + 1], probability=probability, closest_call=closest
    )


def vote_bonus(favours: Sequence[Favour], written: Tokens, width: int) -> Logits:
    """Each token gets the bonus of the best opening that it continues."""
    at, bonus_V = len(written), np.zeros(width, np.float32)
    for favour in sorted(favours, key=lambda favour: favour.bonus):
        if len(favour.opening) > at and favour.opening[:at] == written:
            bonus_V[favour.opening[at]] = favour.bonus
    return bonus_V


def _choose(logits_V: Logits, random: np.random.Generator | None) -> tuple[int, float, float]:
    """A token, its probability, and its lead over the best other."""
    weights_V = np.exp(logits_V - logits_V.max()).astype(np.float64)
    shares_V = weights_V / weights_V.sum()
    token = int(random.choice(len(shares_V), p=shares_V) if random else logits_V.argmax())
    chosen, logits_V[token] = logits_V[token], -np.inf
    return token, float(shares_V[token]), float(chosen - logits_V.max())
