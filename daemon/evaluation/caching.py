"""Policies for evaluation: one that decodes a request only once, and one that scores an answer."""

from collections.abc import AsyncIterator
from dataclasses import replace

from cachetools import LRUCache

from habitd.daemon.models.base import Completion, Policy, Request, final

CACHED = 2048  # completions


class CachingPolicy:
    """Decoding is greedy, so deployments that differ only in their thresholds share completions."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._completions: LRUCache[Request, Completion] = LRUCache(CACHED)

    async def generate(self, request: Request) -> AsyncIterator[Completion]:
        if (key := replace(request, drafts=())) not in self._completions:
            self._completions[key] = await final(self._policy.generate(request))
        yield self._completions[key]


class ScoringPolicy:
    """Asks for the likelihood of one task's right answer with each of the agent's requests."""

    def __init__(self, policy: Policy, agent: str, reference: str) -> None:
        self._policy, self._agent, self._reference = policy, agent, reference
        self.log_likelihood: float | None = None  # under the last request that was no retry

    async def generate(self, request: Request) -> AsyncIterator[Completion]:
        scored = request.agent == self._agent and not request.failed
        asked = replace(request, reference=self._reference) if scored else request
        completion: Completion = await final(self._policy.generate(asked))
        if scored:
            self.log_likelihood = completion.log_likelihood
        yield completion
