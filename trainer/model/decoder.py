"""Decodes with the student itself, in torch, by the grammars and drafts that serving uses."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import llama_cpp as llama
import torch
from transformers import DynamicCache

from habitd.daemon.models.base import BATCH, Generation, TokenRequest, Tokens
from habitd.daemon.models.llama.context import common_length, common_prefix
from habitd.daemon.models.llama.decoding import Decoding, Logits, finish
from habitd.daemon.models.llama.grammars import Grammars
from habitd.daemon.models.llama.vocabulary import load_model
from habitd.trainer.model.student import Student


class TorchDecoder:
    """Uses the student's weights as they are, so a request's `adapter` is ignored."""

    def __init__(self, student: Student, gguf: Path) -> None:
        model = load_model(gguf, vocabulary_only=True)
        self._student, self._grammars = student, Grammars(model)
        # A ready GGUF may lack the rows that only pad the embeddings.
        self._width = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(model))

    def generate(self, requests: Sequence[TokenRequest]) -> list[Generation]:
        def attempt() -> list[Generation]:
            decodings = [Decoding(one, self._grammars.matcher(one)) for one in requests]
            waiting = [one for one in decodings if not one.done]
            while waiting:
                size = 1
                while size < min(len(waiting), BATCH) and self._fit(waiting[: size + 1]):
                    size += 1
                self._decode(waiting[:size])
                del waiting[:size]
            return [one.generation() for one in decodings]

        with torch.no_grad():
            return self._student.within_memory(attempt)

    def _fit(self, batch: Sequence[Decoding]) -> bool:
        """The cache may hold the tokens of two training passes."""
        whole = sum(len(one.request.prompt) + one.request.max_tokens for one in batch)
        opening = common_prefix(one.request for one in batch)
        return whole - (len(batch) - 1) * len(opening) <= 2 * self._student.most_tokens

    def _decode(self, batch: Sequence[Decoding]) -> None:
        sequences = _Sequences(self._student, self._width)
        if len(batch) > 1 and (opening := common_prefix(one.request for one in batch)):
            sequences.read({0: (opening, 1)})
            sequences.share(0, len(batch))
        finish(dict(enumerate(batch)), sequences.read)


class _Sequences:
    """Several sequences in one row of a KV cache, with no padding. Each sees its own slots."""

    def __init__(self, student: Student, width: int) -> None:
        self._student, self._width, self._cache = student, width, DynamicCache()
        self._positions: list[int] = []  # of each slot
        self._held: dict[int, tuple[Tokens, list[int]]] = {}  # tokens, and their slots

    def share(self, source: int, count: int) -> None:
        self._held = dict.fromkeys(range(count), self._held[source])

    def read(self, wanted: Mapping[int, tuple[Tokens, int]]) -> dict[int, list[Logits]]:
        """Brings sequences to these tokens, in one pass, with logits after the last n of each.

        Sequences that are not named are dropped.
        """
        kept = {}
        for n, (tokens, scored) in wanted.items():
            held, slots = self._held.get(n, ((), []))
            kept[n] = slots[: common_length(held, tokens[:-scored])]
        kept = self._compacted(kept)

        count = sum(len(tokens) - len(kept[n]) for n, (tokens, _) in wanted.items())
        sees_TS = torch.zeros(count, len(self._positions) + count, dtype=torch.bool)
        new, predictors, self._held = list[int](), list[int](), {}
        for n, (tokens, scored) in wanted.items():
            row, slot, more = len(new), len(self._positions), len(tokens) - len(kept[n])
            sees_TS[row : row + more, kept[n]] = True
            sees_TS[row : row + more, slot : slot + more] = torch.ones(more, more).bool().tril()
            new += tokens[-more:]
            predictors += range(len(new) - scored, len(new))
            self._positions += range(len(kept[n]), len(tokens))
            self._held[n] = tokens, [*kept[n], *range(slot, slot + more)]

        tokens_T, positions_S, predictors_A = map(torch.tensor, (new, self._positions, predictors))
        logits_AV = self._student.logits(tokens_T, positions_S, sees_TS, predictors_A, self._cache)
        rows = iter(logits_AV[:, : self._width].float().cpu().numpy())
        return {n: [next(rows) for _ in range(scored)] for n, (_, scored) in wanted.items()}

    def _compacted(self, kept: dict[int, list[int]]) -> dict[int, list[int]]:
        """Frees all other slots: wrong guesses and finished answers. Returns these, renumbered."""
        live = sorted(set[int]().union(*kept.values()))
        if len(live) == len(self._positions):
            return kept
        live_S = torch.tensor(live, dtype=torch.long, device=self._student.device)
        for layer in self._cache.layers:
            layer.keys, layer.values = layer.keys[:, :, live_S], layer.values[:, :, live_S]
        self._positions = [self._positions[slot] for slot in live]
        moved = {slot: place for place, slot in enumerate(live)}
        return {n: [moved[slot] for slot in slots] for n, slots in kept.items()}
