"""Text to unit vectors, with an ONNX sentence encoder."""

import copy
import unicodedata
from functools import lru_cache
from pathlib import Path
from typing import Protocol

import numpy as np
import onnxruntime
import safetensors.numpy
from numpy.typing import NDArray
from tokenizers import Tokenizer

from habitd.daemon.models.download import fetch
from habitd.store.adapters import sha256
from habitd.store.errors import HabitError

MOST_TOKENS = 256
GRAPH, TOKENIZER, SHAPE = "onnx/model.onnx", "tokenizer.json", "config.json"


class Embedder(Protocol):
    identity: str
    width: int
    folder: Path | None  # from which the trainer can tune it

    def embed(self, text: str) -> NDArray[np.float32]:
        """Returns a unit vector. Blocks, and is safe in any thread."""

    def tuned(self, weights: Path) -> "Embedder":
        """Returns a copy of the encoder with these weights in place of some of its own. Blocks."""


def files(name: str) -> Path:
    return fetch(name, (GRAPH, TOKENIZER), optional=(SHAPE,))


def tokenizer(folder: Path) -> Tokenizer:
    loaded = Tokenizer.from_file(str(folder / TOKENIZER))
    loaded.no_padding()
    loaded.enable_truncation(MOST_TOKENS)
    return loaded


class OnnxEmbedder:
    def __init__(self, name: str) -> None:
        self.folder: Path | None = (folder := files(name))
        self._tokenizer, self._graph = tokenizer(folder), folder / GRAPH
        # A task is embedded for recall, then for its memory and its row in LanceDB.
        self._open(self._graph, cached=4096)
        self.identity = sha256(self._graph)
        self.width = len(self.embed("width"))

    def embed(self, text: str) -> NDArray[np.float32]:
        return self._recent(unicodedata.normalize("NFC", text[: MOST_TOKENS * 16]))

    def tuned(self, weights: Path) -> "OnnxEmbedder":
        import onnx  # slow, and few agents need it at the start

        model, new = onnx.load(self._graph), copy.copy(self)
        own = {tensor.name: tensor for tensor in model.graph.initializer}
        try:
            for name, values in safetensors.numpy.load_file(weights).items():
                fitted = values.astype(np.float32).reshape(own[name].dims)
                own[name].CopyFrom(onnx.numpy_helper.from_array(fitted, name))
        except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
            raise HabitError(f"{weights} does not fit model.embedder: {error!r}") from None
        new._open(model.SerializeToString(), cached=20_000)  # its vectors are not stored
        return new

    def _open(self, graph: Path | bytes, cached: int) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # idle threads would spin on the policy's cores
        self._session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        self._recent = lru_cache(maxsize=cached)(self._embed)

    def _embed(self, text: str) -> NDArray[np.float32]:
        ids_1T = np.array([self._tokenizer.encode(text).ids], np.int64)
        feeds = {
            "input_ids": ids_1T,
            "attention_mask": np.ones_like(ids_1T),
            "token_type_ids": np.zeros_like(ids_1T),
        }
        wanted = {port.name: feeds[port.name] for port in self._session.get_inputs()}
        mean_D = self._session.run(None, wanted)[0][0].mean(axis=0)
        return np.asarray(mean_D / np.linalg.norm(mean_D), np.float32)
