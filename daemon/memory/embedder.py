"""Text to unit vectors, with an ONNX sentence encoder."""

import unicodedata
from functools import lru_cache
from typing import Protocol

import numpy as np
import onnxruntime
from tokenizers import Tokenizer

from habitd.daemon.hub import fetch
from habitd.store.adapters import sha256
from habitd.store.vectors import Vector

MOST_TOKENS = 256


class Embedder(Protocol):
    identity: str
    width: int

    def embed(self, text: str) -> Vector:
        """Blocking, and safe in any thread."""


class OnnxEmbedder:
    def __init__(self, name: str) -> None:
        folder = fetch(name, ("onnx/model.onnx", "tokenizer.json"))
        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(MOST_TOKENS)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # idle threads would spin on the policy's cores
        model = folder / "onnx/model.onnx"
        self._session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        # A task is embedded for recall, then for its memory and its row in LanceDB.
        self._recent = lru_cache(maxsize=4096)(self._embed)
        self.identity = sha256(model)
        self.width = len(self.embed("width"))

    def embed(self, text: str) -> Vector:
        return self._recent(unicodedata.normalize("NFC", text[: MOST_TOKENS * 16]))

    def _embed(self, text: str) -> Vector:
        ids_1T = np.array([self._tokenizer.encode(text).ids], np.int64)
        feeds = {
            "input_ids": ids_1T,
            "attention_mask": np.ones_like(ids_1T),
            "token_type_ids": np.zeros_like(ids_1T),
        }
        wanted = {port.name: feeds[port.name] for port in self._session.get_inputs()}
        mean_D = self._session.run(None, wanted)[0][0].mean(axis=0)
        return np.asarray(mean_D / np.linalg.norm(mean_D), np.float32)
