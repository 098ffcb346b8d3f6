"""Natural language inference: whether a text says what a statement says."""

import threading
from functools import lru_cache, partial
from typing import Protocol

import numpy as np
import onnxruntime
from tokenizers import Tokenizer

from habitd.daemon.models import download
from habitd.daemon.models.encoder_files import GRAPH, SOURCES, TOKENIZER, run_converter
from habitd.daemon.models.onnx_session import open_session
from habitd.store.errors import HabitError

WINDOW, OVERLAP = 256, 32  # tokens
MOST_WINDOWS = 4  # of a long text: the first three, and the last
_CONVERTER = "habitd.trainer.convert_entailment"


class Entailment(Protocol):
    def probability(self, text: str, statement: str) -> float:
        """That the statement follows from the text. Blocks. Raises HabitError with no model."""


class OnnxEntailment:
    """Downloads, converts and loads its model at the first question."""

    def __init__(self, name: str) -> None:
        self._name, self._loading = name, threading.Lock()
        self._loaded: tuple[Tokenizer, onnxruntime.InferenceSession] | None = None
        self._cached = lru_cache(maxsize=8192)(self._run)

    def probability(self, text: str, statement: str) -> float:
        return self._cached(text, statement)

    def _run(self, text: str, statement: str) -> float:
        with self._loading:
            tokenizer, session = self._loaded = self._loaded or self._load()
        first = tokenizer.encode(text, statement)
        parts = [first, *first.overflowing]
        del parts[MOST_WINDOWS - 1 : -1]
        names = {one.name for one in session.get_inputs()}
        given = ({"ids": part.ids, "types": part.type_ids} for part in parts)
        feeds = ({name: np.array([one[name]]) for name in names} for one in given)
        return max(float(session.run(None, feed)[0][0]) for feed in feeds)

    def _load(self) -> tuple[Tokenizer, onnxruntime.InferenceSession]:
        try:
            source = download.fetch(self._name, ("config.json", "model*.safetensors"), SOURCES)
            convert = partial(run_converter, _CONVERTER, self._name, source)
            folder = download.converted(download.cache_path(self._name, source, "nli"), convert)
        except HabitError as error:
            raise HabitError(f"model.entailment: {error}") from None
        tokenizer = Tokenizer.from_file(str(folder / TOKENIZER))
        tokenizer.no_padding()
        tokenizer.enable_truncation(WINDOW, stride=OVERLAP, strategy="only_first")
        return tokenizer, open_session(folder / GRAPH)
