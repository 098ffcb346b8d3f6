"""A llama.cpp context: its KV cache, and snapshots of it."""

import ctypes
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any

import llama_cpp as llama
import numpy as np

from habitd.daemon.models.base import BATCH, TokenRequest, Tokens
from habitd.daemon.models.llama.decoding import Logits
from habitd.store.errors import HabitError

STEP = 512  # tokens that are computed at once


@dataclass(frozen=True)
class Snapshot:
    tokens: Tokens
    state: bytearray


class Context:
    """Knows what each sequence holds, and so reads only the tokens that are new."""

    def __init__(self, model: llama.llama_model_p, size: int, threads: int) -> None:
        settings = llama.llama_context_default_params()
        settings.n_ctx = settings.n_batch = self.size = size
        settings.n_ubatch, settings.n_seq_max, settings.kv_unified = STEP, BATCH, True
        settings.n_threads = settings.n_threads_batch = threads
        if not (handle := llama.llama_init_from_model(model, settings)):
            raise HabitError(f"llama.cpp cannot make room for {size} tokens of context")
        self._handle, self._memory = handle, llama.llama_get_memory(handle)
        self._batch = llama.llama_batch_init(size, 0, 1)
        self._width = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(model))
        self._held: list[Tokens] = [()] * BATCH
        self.rewinds = not (
            llama.llama_model_is_recurrent(model) or llama.llama_model_is_hybrid(model)
        )
        """Whether a sequence can drop its last tokens. A recurrent state cannot."""
        self._windowed = llama.llama_model_n_swa(model) > 0
        self._least = [0] * BATCH  # to which each sequence can be cut

    @property
    def cuts_snapshots(self) -> bool:
        """Whether a snapshot's start is of use. A sliding window saves only its last tokens."""
        return self.rewinds and not self._windowed

    def close(self) -> None:
        llama.llama_batch_free(self._batch)
        llama.llama_free(self._handle)

    def attach(self, adapter: llama.llama_adapter_lora_p | None) -> None:
        """Switches to the adapter, and empties the cache, which other weights filled."""
        loaded: list[Any] = [adapter] if adapter else []
        adapters = (llama.llama_adapter_lora_p_ctypes * len(loaded))(*loaded)
        llama.llama_set_adapters_lora(self._handle, adapters, len(loaded), (ctypes.c_float * 1)(1))
        self._clear()

    def read(self, wanted: Mapping[int, tuple[Tokens, int]]) -> dict[int, list[Logits]]:
        """Brings sequences to these tokens, in one pass, with logits after the last n of each.

        The logits are llama.cpp's own memory, and last until the next call.
        """
        batch, count, rows = self._batch, 0, {sequence: list[int]() for sequence in wanted}
        for sequence, (tokens, scored) in wanted.items():
            self.keep(sequence, common_length(self._held[sequence], tokens[: len(tokens) - scored]))
            if count + len(tokens) - len(self._held[sequence]) > self.size:
                self._clear()
                raise HabitError(f"{len(tokens)} tokens do not fit the model's context")
            for position in range(len(self._held[sequence]), len(tokens)):
                batch.token[count], batch.pos[count] = tokens[position], position
                batch.n_seq_id[count], batch.seq_id[count][0] = 1, sequence
                batch.logits[count] = scores = position >= len(tokens) - scored
                rows[sequence] += [count] * scores
                count += 1
            self._held[sequence] = tokens
        batch.n_tokens = count
        if count and (code := llama.llama_decode(self._handle, batch)):
            self._clear()
            raise HabitError(f"llama.cpp could not read {count} tokens (code {code})")
        return {sequence: list(map(self._logits, indices)) for sequence, indices in rows.items()}

    def reusable(self, sequence: int, of: Tokens) -> int:
        """How many of these tokens the sequence need not read again."""
        return self._after_cut(sequence, common_length(self._held[sequence], of))

    def keep(self, sequence: int, length: int) -> None:
        """Cuts a sequence to this length, or to nothing if the model cannot rewind."""
        if length < len(self._held[sequence]):
            length = self._after_cut(sequence, length)
            llama.llama_memory_seq_rm(self._memory, sequence, length, -1)
            self._held[sequence] = self._held[sequence][:length]
            self._least[sequence] = min(self._least[sequence], length)

    def share(self, source: int, target: int) -> None:
        self.keep(target, 0)
        llama.llama_memory_seq_cp(self._memory, source, target, -1, -1)
        self._held[target], self._least[target] = self._held[source], self._least[source]

    def save(self, sequence: int) -> Snapshot:
        state = bytearray(llama.llama_state_seq_get_size(self._handle, sequence))
        llama.llama_state_seq_get_data(self._handle, _as_array(state), len(state), sequence)
        return Snapshot(self._held[sequence], state)

    def restore(self, sequence: int, saved: Snapshot) -> None:
        """Leaves the sequence empty if llama.cpp refuses the state."""
        self.keep(sequence, 0)
        state = _as_array(saved.state)
        if llama.llama_state_seq_set_data(self._handle, state, len(state), sequence):
            self._held[sequence] = saved.tokens
            self._least[sequence] = len(saved.tokens) if self._windowed else 0
        else:
            llama.llama_memory_seq_rm(self._memory, sequence, 0, -1)

    def _after_cut(self, sequence: int, length: int) -> int:
        least = self._least[sequence] if self.rewinds else len(self._held[sequence])
        return length if length >= least else 0

    def _clear(self) -> None:
        llama.llama_memory_clear(self._memory, False)
        self._held, self._least = [()] * BATCH, [0] * BATCH

    def _logits(self, index: int) -> Logits:
        row = llama.llama_get_logits_ith(self._handle, index)
        return np.frombuffer(ctypes.cast(row, ctypes.POINTER(ctypes.c_float * self._width))[0], "f")


def _as_array(state: bytearray) -> ctypes.Array[ctypes.c_uint8]:
    return (ctypes.c_uint8 * len(state)).from_buffer(state)


def common_length(one: Tokens, other: Tokens) -> int:
    differing = (n for n, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differing, min(len(one), len(other)))


def common_prefix(batch: Iterable[TokenRequest]) -> Tokens:
    """The prompts' common prefix. Each keeps a token of its own, to get logits from."""
    return reduce(lambda a, b: a[: common_length(a, b)], (r.prompt[:-1] for r in batch))
