"""llama.cpp in this process: one model, one sequence, and an adapter that can change."""

import ctypes
from functools import lru_cache
from pathlib import Path

import llama_cpp as llama
import numpy as np
from llguidance import LLMatcher, LLTokenizer
from llguidance.llamacpp import lltokenizer_from_vocab
from numpy.typing import NDArray

from habitd.daemon.agent.policy import Generation, Request, Tokens
from habitd.daemon.policy.decoding import decode
from habitd.daemon.policy.vocabulary import load_model
from habitd.store.errors import HabitError

BATCH = 512


class Engine:
    """Not for threads. A native fault kills the process, so the daemon keeps it in a worker."""

    def __init__(self, gguf: Path, context: int, threads: int) -> None:
        self._model = load_model(gguf)
        settings = llama.llama_context_default_params()
        settings.n_ctx = context
        settings.n_batch = settings.n_ubatch = BATCH
        settings.n_threads = settings.n_threads_batch = threads
        session = llama.llama_init_from_model(self._model, settings)
        vocab = llama.llama_model_get_vocab(self._model)
        if not session or not vocab:
            raise HabitError(f"llama.cpp cannot make room for {context} tokens of context")
        self._session, self._vocab = session, vocab
        self._memory = llama.llama_get_memory(session)
        self._width = llama.llama_vocab_n_tokens(vocab)
        self._cached: Tokens = ()
        self._agent = ""
        self._adapter: llama.llama_adapter_lora_p | None = None
        self._adapter_path: str | None = None
        self._tokenizer = lru_cache(maxsize=1)(self._build_tokenizer)
        self._matcher = lru_cache(maxsize=16)(self._compile)

    def close(self) -> None:
        llama.llama_free(self._session)
        llama.llama_model_free(self._model)

    def generate(self, request: Request) -> Generation:
        self.use(request.adapter)
        if request.agent != self._agent:
            self._forget()
            self._agent = request.agent
        matcher = self._matcher(request.grammar, request.stop).deep_copy()
        return decode(request, matcher, self.logits)

    def use(self, path: str | None) -> None:
        """Swap adapters. If the new one does not load, the old one stays."""
        if path == self._adapter_path:
            return
        adapter = llama.llama_adapter_lora_init(self._model, bytes(Path(path))) if path else None
        if path and not adapter:
            raise HabitError(f"cannot load {path}: it is truncated, or made for another model")
        loaded = [adapter] if adapter else []
        adapters = (llama.llama_adapter_lora_p_ctypes * len(loaded))(*loaded)
        llama.llama_set_adapters_lora(self._session, adapters, len(loaded), (ctypes.c_float * 1)(1))
        if self._adapter:  # only now, as freeing does not detach it
            llama.llama_adapter_lora_free(self._adapter)
        self._adapter, self._adapter_path = adapter, path
        self._forget()

    def logits(self, tokens: Tokens) -> NDArray[np.float32]:
        """For the token after these. Reads only what the last call's tokens do not cover."""
        kept = 0
        for old, new in zip(self._cached, tokens[:-1], strict=False):
            if old != new:
                break
            kept += 1
        if not llama.llama_memory_seq_rm(self._memory, 0, kept, -1):
            self._forget()  # a recurrent model cannot step back
            kept = 0
        self._cached = tokens[:kept]
        for start in range(kept, len(tokens), BATCH):
            chunk = tokens[start : start + BATCH]
            array = (llama.llama_token * len(chunk))(*chunk)
            if code := llama.llama_decode(
                self._session, llama.llama_batch_get_one(array, len(chunk))
            ):
                raise HabitError(f"llama.cpp could not read {len(tokens)} tokens (code {code})")
        self._cached = tokens
        row = llama.llama_get_logits_ith(self._session, -1)
        return np.array(np.ctypeslib.as_array(row, shape=(self._width,)))

    def _forget(self) -> None:
        llama.llama_memory_clear(self._memory, False)
        self._cached = ()

    def _build_tokenizer(self, stop: int) -> LLTokenizer:
        return lltokenizer_from_vocab(self._vocab, eos_token=stop)

    def _compile(self, grammar: str, stop: int) -> LLMatcher:
        matcher = LLMatcher(
            self._tokenizer(stop), LLMatcher.grammar_from_lark(grammar), log_level=0
        )
        if matcher.is_error():
            raise HabitError(f"cannot compile the output's grammar: {matcher.get_error()[:300]}")
        return matcher
