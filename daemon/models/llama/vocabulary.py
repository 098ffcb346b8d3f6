"""A GGUF's own tokenizer and chat template."""

import ctypes
import logging
import re
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import llama_cpp as llama

from habitd.daemon.models.base import Tokens
from habitd.store.errors import HabitError

# llama.cpp splits some vocabularies with a recursive regex, which a long run overflows.
_LONG_RUN = r"\S{500}|\s{500}"
_NO_DEVICES = (ctypes.c_void_p * 1)()  # a list that ends at once


def load_model(
    path: Path, *, vocabulary_only: bool = False, gpu_layers: int = 0
) -> llama.llama_model_p:
    logging.getLogger("llama-cpp-python").setLevel(logging.ERROR)
    llama.llama_backend_init()
    settings = llama.llama_model_default_params()
    settings.vocab_only, settings.n_gpu_layers = vocabulary_only, gpu_layers
    if not gpu_layers:  # or it would open every card, and offload long prompts to one
        settings.devices = ctypes.addressof(_NO_DEVICES)
    model = llama.llama_model_load_from_file(bytes(path), settings)
    if not model:
        raise HabitError(f"llama.cpp cannot load {path}: it is not a complete GGUF model")
    return llama.llama_model_p(model)


class Vocabulary:
    """A Tokenizer on a GGUF, which loads none of its weights."""

    def __init__(self, path: Path) -> None:
        self._model = load_model(path, vocabulary_only=True)
        vocab = llama.llama_model_get_vocab(self._model)
        assert vocab
        self._vocab = vocab
        if not (template := llama.llama_model_chat_template(self._model, None)):
            raise HabitError(f"{path} has no chat template: choose an instruction-tuned model")
        self.template = template.decode()
        self.size = llama.llama_vocab_n_tokens(vocab)
        self.bos, self.eos = (
            self.spelling(token) if token >= 0 else ""
            for token in (llama.llama_vocab_bos(vocab), llama.llama_vocab_eos(vocab))
        )
        # User-defined tokens, such as <tool_call>, match even in plain text unless it is cut.
        markers = (
            self.spelling(token)
            for token in range(self.size)
            if llama.llama_vocab_get_attr(vocab, token) & llama.LLAMA_TOKEN_ATTR_USER_DEFINED
        )
        cuts = [f"{re.escape(m[0])}(?={re.escape(m[1:])})" for m in markers if m[:-1].strip()]
        self._cut = re.compile("|".join([*cuts, _LONG_RUN]))
        self._short_text = lru_cache(maxsize=4096)(self._text)
        self._long_text = lru_cache(maxsize=8)(self._text)  # a system prompt is counted many times

    def close(self) -> None:
        llama.llama_model_free(self._model)

    def markup(self, text: str) -> Tokens:
        return self._tokenize(text, control=True)

    def text(self, text: str) -> Tokens:
        return self._short_text(text) if len(text) < 2000 else self._long_text(text)

    def decode(self, tokens: Sequence[int]) -> str:
        buffer, pieces = ctypes.create_string_buffer(1024), []
        for token in tokens:
            length = llama.llama_token_to_piece(self._vocab, token, buffer, len(buffer), 0, True)
            pieces.append(buffer.raw[:length])
        return b"".join(pieces).decode(errors="replace")

    def ends_turn(self, token: int) -> bool:
        return bool(llama.llama_vocab_is_eog(self._vocab, token))

    def spelling(self, token: int) -> str:
        return str(llama.llama_vocab_get_text(self._vocab, token), errors="replace")

    def _text(self, text: str) -> Tokens:
        ends = [match.end() for match in self._cut.finditer(text)]
        pieces = (text[start:end] for start, end in zip([0, *ends], [*ends, None], strict=True))
        return tuple(token for piece in pieces for token in self._tokenize(piece, control=False))

    def _tokenize(self, text: str, *, control: bool) -> Tokens:
        raw = text.encode()
        ids = (llama.llama_token * (3 * len(raw) + 8))()  # SentencePiece spells a space in 3 bytes
        count = llama.llama_tokenize(self._vocab, raw, len(raw), ids, len(ids), False, control)
        return tuple(ids[:count])
