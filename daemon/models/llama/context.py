"""A llama.cpp context: its KV cache, and the prompt prefixes that it keeps."""

import ctypes
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any, cast

import llama_cpp as llama
import numpy as np

from habitd.daemon.models.base import BATCH, TokenRequest, Tokens
from habitd.daemon.models.llama.decoding import Logits
from habitd.store.errors import HabitError

STEP = 512  # tokens that are computed at once
KEPT = 4  # cached prefixes, each with its adapter


@dataclass(frozen=True)
class Snapshot:
    tokens: Tokens
    state: ctypes.Array[ctypes.c_uint8]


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

    def length(self, sequence: int, of: Tokens) -> int:
        """How many of these tokens the sequence already holds."""
        return common_length(self._held[sequence], of)

    def keep(self, sequence: int, length: int) -> None:
        """Cuts a sequence to this length, or to nothing if the model cannot rewind."""
        if length < len(self._held[sequence]):
            length = length if self.rewinds else 0
            llama.llama_memory_seq_rm(self._memory, sequence, length, -1)
            self._held[sequence] = self._held[sequence][:length]

    def share(self, source: int, target: int) -> None:
        self.keep(target, 0)
        llama.llama_memory_seq_cp(self._memory, source, target, -1, -1)
        self._held[target] = self._held[source]

    def save(self, sequence: int) -> Snapshot:
        state = (ctypes.c_uint8 * llama.llama_state_seq_get_size(self._handle, sequence))()
        llama.llama_state_seq_get_data(self._handle, state, len(state), sequence)
        return Snapshot(self._held[sequence], state)

    def restore(self, sequence: int, saved: Snapshot) -> None:
        self.keep(sequence, 0)
        if llama.llama_state_seq_set_data(self._handle, saved.state, len(saved.state), sequence):
            self._held[sequence] = saved.tokens

    def _clear(self) -> None:
        llama.llama_memory_clear(self._memory, False)
        self._held = [()] * BATCH

    def _logits(self, index: int) -> Logits:
        row = llama.llama_get_logits_ith(self._handle, index)
        return np.frombuffer(ctypes.cast(row, ctypes.POINTER(ctypes.c_float * self._width))[0], "f")


def common_length(one: Tokens, other: Tokens) -> int:
    differing = (n for n, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differing, min(len(one), len(other)))


def common_prefix(batch: Iterable[TokenRequest]) -> Tokens:
    """The prompts' common prefix. Each keeps a token of its own, to get logits from."""
    return reduce(lambda a, b: a[: common_length(a, b)], (r.prompt[:-1] for r in batch))


@dataclass
class _CachedPrefix:
    adapter: llama.llama_adapter_lora_p | None
    fixed: int = 0
    prefix: Snapshot | None = None


class PrefixCache:
    """A cached prefix belongs to one agent with one adapter file, and no other ever gets it."""

    def __init__(self, model: llama.llama_model_p, context: Context) -> None:
        self._model, self._context = model, context
        self._prefixes: dict[object, _CachedPrefix] = {}  # the last is the one in use

    def activate(self, agent: str, adapter: str | None, fixed: int) -> None:
        """Puts this adapter and its prefix in the context. A failed load changes nothing."""
        key = (agent, adapter, adapter and _version(Path(adapter)))
        active = next(reversed(self._prefixes.values()), None)
        cached = self._prefixes.pop(key, None)
        cached = cached or _CachedPrefix(self._load(adapter) if adapter else None)
        self._prefixes[key] = cached
        if cached is not active:
            if active:
                self._context.keep(0, active.fixed)
                active.prefix = self._context.save(0)
            self._context.attach(cached.adapter)
            if cached.prefix:
                self._context.restore(0, cached.prefix)
        cached.fixed = fixed
        if len(self._prefixes) > KEPT:
            oldest = self._prefixes.pop(next(iter(self._prefixes)))
            if oldest.adapter:  # never the attached one: freeing does not detach
                llama.llama_adapter_lora_free(oldest.adapter)

    def _load(self, path: str) -> llama.llama_adapter_lora_p:
        if not (adapter := llama.llama_adapter_lora_init(self._model, bytes(Path(path)))):
            raise HabitError(f"cannot load {path}: it is truncated, or made for another model")
        return cast(llama.llama_adapter_lora_p, adapter)


def _version(path: Path) -> object:
    try:
        stat = path.stat()
    except OSError as error:
        raise HabitError(f"cannot load {path}: {error.strerror}") from None
    return stat.st_ino, stat.st_size, stat.st_ctime_ns
