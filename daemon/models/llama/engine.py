"""llama.cpp in this process: one model, adapters switched per request, and batched decoding."""

from collections.abc import Callable, Sequence
from pathlib import Path

import llama_cpp as llama

from habitd.daemon.models.base import BATCH, Generation, TokenRequest, Tokens
from habitd.daemon.models.llama.context import Context, common_prefix
from habitd.daemon.models.llama.decoding import Decoding, Logits, Scoring, finish
from habitd.daemon.models.llama.grammars import Grammars
from habitd.daemon.models.llama.prefix_files import PrefixFiles
from habitd.daemon.models.llama.prefixes import PrefixCache
from habitd.daemon.models.llama.vocabulary import load_model
from habitd.store.errors import HabitError

SPARE = 1024  # tokens of context beyond one task's, for the rest of a batch
MOST_BATCH_TOKENS = 640  # of prompts; past this, attention costs more than batching saves


class Engine:
    """Not thread-safe. A native fault kills the process, so the daemon keeps it in a worker."""

    def __init__(self, gguf: Path, context: int, threads: int, gpu_layers: int = 0) -> None:
        self._model = load_model(gguf, gpu_layers=gpu_layers)
        try:
            self._context = Context(self._model, context + SPARE, threads)
        except HabitError:
            llama.llama_model_free(self._model)
            raise
        self._prefixes = PrefixCache(self._model, self._context)
        self._matcher_for = Grammars(self._model).matcher

    def keep_prefixes_in(self, folder: Path, model: str) -> None:
        """Long prefixes then outlast the process. `model` is a digest of the weights."""
        self._prefixes.files = PrefixFiles(folder, model)

    def close(self) -> None:
        self._context.close()
        llama.llama_model_free(self._model)

    def generate(
        self,
        requests: Sequence[TokenRequest],
        progress: Callable[[int, Tokens], None] = lambda *_: None,
    ) -> list[Generation]:
        """Consecutive requests that share an agent, an adapter and a prefix are decoded together.

        `progress` gets a request's index and tokens at its end, during a long prefix and, if it
        streams, at each step.
        """
        waiting = [Decoding(r, self._matcher_for(r)) for r in requests]
        decodings = list(waiting)
        while waiting:
            size = 1
            while size < len(waiting) and self._fit([d.request for d in waiting[: size + 1]]):
                size += 1
            self._decode(waiting[:size], lambda one: progress(decodings.index(one), one.tokens))
            del waiting[:size]
        return [decoding.generation() for decoding in decodings]

    def prepare(self, request: TokenRequest, most: int) -> bool:
        """Reads up to `most` more tokens of the fixed prefix. Returns whether that was all."""
        self._matcher_for(request)
        return self._prefixes.read(request, request.prompt[: request.fixed], most)

    def logits(self, tokens: Tokens, adapter: str | None) -> Logits:
        """The next token's logits, computed with nothing cached: a reference for tests."""
        self._prefixes.activate("", adapter)
        self._context.keep(0, 0)
        return self._context.read({0: (tokens, 1)})[0][0].copy()

    def _fit(self, batch: Sequence[TokenRequest]) -> bool:
        prompts = sum(len(r.prompt) for r in batch) - (len(batch) - 1) * len(common_prefix(batch))
        return (
            len({(r.agent, r.adapter, r.prompt[: r.fixed]) for r in batch}) == 1
            and len(batch) <= BATCH
            and prompts <= MOST_BATCH_TOKENS + batch[0].fixed
            and prompts + sum(r.max_tokens for r in batch) <= self._context.size
        )

    def _decode(self, batch: Sequence[Decoding], progress: Callable[[Decoding], None]) -> None:
        context, first = self._context, batch[0].request
        shared = common_prefix([decoding.request for decoding in batch])
        self._prefixes.read(first, shared, progress=lambda: progress(batch[0]))
        try:
            if len(batch) > 1:
                context.read({0: (shared, 0)})
                for sequence in range(1, len(batch)):
                    context.share(0, sequence)
            finish(dict(enumerate(batch)), context.read, progress, guessing=context.rewinds)
            wrong = {n: one.request for n, one in enumerate(batch) if one.wants_scoring}
            scorings = {n: Scoring(one, self._matcher_for(one)) for n, one in wrong.items()}
            finish(scorings, context.read, guessing=context.rewinds)  # their prompts are cached
            for n, scoring in scorings.items():
                batch[n].log_likelihood = scoring.total
        finally:
            for sequence in range(1, len(batch)):
                context.keep(sequence, 0)
