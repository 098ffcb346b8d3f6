"""Grammars, compiled for one vocabulary."""

from functools import lru_cache

import llama_cpp as llama
from llguidance import LLMatcher, LLTokenizer
from llguidance.llamacpp import lltokenizer_from_vocab

from habitd.daemon.models.base import TokenRequest
from habitd.store.errors import HabitError


class Grammars:
    """Keeps the latest ones. The model must outlive it."""

    def __init__(self, model: llama.llama_model_p) -> None:
        self._model = model
        self._tokenizer = lru_cache(maxsize=1)(self._build_tokenizer)
        self._compiled = lru_cache(maxsize=16)(self._compile)

    def matcher(self, request: TokenRequest) -> LLMatcher:
        """A matcher of its own for the request, at the start of the output."""
        return self._compiled(request.grammar, request.stop).deep_copy()

    def _build_tokenizer(self, stop: int) -> LLTokenizer:
        vocab = llama.llama_model_get_vocab(self._model)
        assert vocab
        return lltokenizer_from_vocab(vocab, eos_token=stop)

    def _compile(self, grammar: str, stop: int) -> LLMatcher:
        lark = LLMatcher.grammar_from_lark(grammar)
        matcher = LLMatcher(self._tokenizer(stop), lark, log_level=0)
        if matcher.is_error():
            raise HabitError(f"cannot compile the output's grammar: {matcher.get_error()[:300]}")
        return matcher
