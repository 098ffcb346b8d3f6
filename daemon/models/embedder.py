"""Text of any length to unit vectors, with an ONNX sentence encoder."""

import copy
import hashlib
import threading
import unicodedata
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple
from itertools import pairwise
from pathlib import Path
from typing import Protocol, TypeAlias
from zlib import crc32

import cachetools
import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from tokenizers import Tokenizer

from habitd.daemon.models import coverage, encoder_files
from habitd.daemon.models.encoder_files import TOKENIZER, Dense, Settings
from habitd.daemon.models.onnx_session import open_session
from habitd.store.adapters import sha256
from habitd.store.errors import HabitError

Vector: TypeAlias = NDArray[np.float32]

EDGE = 64  # tokens at most, in the chunk at each end of a long text
MOST_TOKENS = 8192  # of a longer text, only every second chunk is embedded, or every third
NARROW = 0.25  # a mean cosine of unrelated texts, above which an encoder's vectors are centred
UNRELATED = (
    "Turn off the kitchen lights.",
    "My card payment was declined yesterday",
    "Which river is the longest in Peru?",
    "The patient reported chest pain after surgery.",
    "Book a table for four at seven",
    "The app crashes when I open a large file.",
    "Who scored in the final?",
    "Thanks, that was very kind of you!",
    "Prices rose by 3% in March.",
    "Play some quiet jazz",
    "The tenant must give notice in writing.",
    "Whisk two eggs with the flour.",
    "Wann kommt mein Paket an?",
    "Il pleuvra demain sur la côte.",
    "Necesito cambiar mi contraseña",
    "我想学习画画。",
)


class Embedder(Protocol):
    identity: str
    width: int

    def embed(self, text: str) -> Vector:
        """Returns a unit vector. Blocks, and is safe in any thread."""

    def covers(self, texts: Sequence[str]) -> bool:
        """Whether it was made for the language of these texts."""

    def tuned(self, weights: Path) -> "Embedder":
        """Returns a copy of the encoder with these weights in place of some of its own. Blocks."""


def chunks(ids: Sequence[int], window: int) -> dict[range, float]:
    """The chunks of a text's tokens, each with its share of the text's vector.

    The first and the last have a quarter each, however long the text. What is new in a mail
    thread stands there, and a plain mean would drown it in what is quoted. Cuts are chosen by a
    hash of the tokens around them, so that a passage is cut alike in all texts that quote it.
    """
    if (end := len(ids)) <= window:
        return {range(end): 1.0}

    def cut(first: int, last: int) -> int:
        return max(range(first, last + 1), key=lambda at: crc32(b"%d %d" % (ids[at - 1], ids[at])))

    edge = max(min(EDGE, window // 3), 1)
    cuts, tail = [cut(edge - edge // 2, edge)], cut(end - edge, end - edge + edge // 2)
    while tail - cuts[-1] > window:
        cuts.append(cut(cuts[-1] + window - window // 2, cuts[-1] + window))
    middle = [range(*pair) for pair in pairwise([*cuts, tail])][:: 1 + end // MOST_TOKENS]
    shares = {chunk: len(chunk) / 2 / sum(map(len, middle)) for chunk in middle}
    return {range(cuts[0]): 0.25, **shares, range(tail, end): 0.25}


class OnnxEmbedder:
    def __init__(self, name: str, threads: int = 1) -> None:
        """`threads` share the chunks of a long text."""
        found = encoder_files.find(name)
        self._graph, self._settings = found.graph, found.settings
        self._threads = ThreadPoolExecutor(threads, "embedder")
        self._centre_D: Vector | float = 0.0
        self._reads_all = True
        try:
            self._tokenizer = Tokenizer.from_file(str(found.folder / TOKENIZER))
            self._tokenizer.no_padding()
            self._tokenizer.no_truncation()
            self._dense = [(safetensors.numpy.load_file(d.weights), d.tanh) for d in found.dense]
            # A task is embedded for recall, then for its memory and its row in LanceDB.
            self._open(self._graph, cached=4096)
            mean_D = np.mean([self._embed(text) for text in UNRELATED], axis=0)
        except Exception as error:  # neither onnxruntime nor tokenizers has a base class for them
            raise HabitError(f"cannot run the embedder {name}: {error!r}") from None
        # Thresholds and kernel widths take unrelated texts to have a cosine near 0.
        if is_narrow := mean_D @ mean_D > NARROW:
            self._centre_D = mean_D
        self.width = len(mean_D)
        self.identity = _identity(self._graph, found.settings, found.dense, centred=bool(is_narrow))

    def embed(self, text: str) -> Vector:
        return self._recent(unicodedata.normalize("NFC", text))

    def covers(self, texts: Sequence[str]) -> bool:
        return coverage.covers(self._tokenizer, texts)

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
        new._reads_all = False  # as it was tuned; and it embeds every neighbour of a task
        new._open(model.SerializeToString(), cached=20_000)  # its vectors are not stored
        return new

    def _open(self, graph: Path | bytes, cached: int) -> None:
        self._session = open_session(graph)
        cache = cachetools.LRUCache[bytes, Vector](cached)
        self._recent = cachetools.cached(cache, _digest, threading.Lock())(self._embed)

    def _embed(self, text: str) -> Vector:
        opening, body, closing = self._tokens(text)
        window = max(self._settings.window - len(opening) - len(closing), 2)
        shares = chunks(body if self._reads_all else body[:window], window)
        skipped = 0 if self._settings.pools_prompt or not self._settings.prompt else len(opening)

        def encode(chunk: range) -> Vector:
            return self._encode([*opening, *body[chunk.start : chunk.stop], *closing], skipped)

        vectors = self._threads.map(encode, shares) if len(shares) > 1 else map(encode, shares)
        return _unit(np.average([*vectors], axis=0, weights=[*shares.values()]))

    def _tokens(self, text: str) -> tuple[list[int], list[int], list[int]]:
        """The text's ids, between the special tokens and the prompt that every chunk gets."""
        prompt, whole = self._settings.prompt, self._settings.prompt + text
        encoded = self._tokenizer.encode(whole.lower() if self._settings.lower_case else whole)
        own = [at for at, (_, end) in enumerate(encoded.offsets) if end > len(prompt)]
        ids, (start, stop) = encoded.ids, (own[0], own[-1] + 1) if own else (0, 0)
        return ids[:start], ids[start:stop], ids[stop:]

    def _encode(self, ids: list[int], skipped: int) -> Vector:
        """One pass of the model. A mean or a maximum leaves out the first `skipped` tokens."""
        ids_1T = np.array([ids], np.int64)
        feeds = {
            "input_ids": ids_1T,
            "attention_mask": np.ones_like(ids_1T),
            "token_type_ids": np.zeros_like(ids_1T),
            "position_ids": np.arange(len(ids), dtype=np.int64)[None],
        }
        wanted = {port.name: feeds[port.name] for port in self._session.get_inputs()}
        tokens_TD = self._session.run(None, wanted)[0][0]
        vector_D = _pooled(tokens_TD, self._settings.pooling, skipped)
        for layer, tanh in self._dense:
            vector_D = layer["linear.weight"] @ vector_D + layer.get("linear.bias", 0)
            vector_D = np.tanh(vector_D) if tanh else vector_D
        return _unit(_unit(vector_D) - self._centre_D)


def _pooled(tokens_TD: NDArray[np.float32], pooling: str, skipped: int) -> Vector:
    if pooling in ("cls", "last"):
        return np.asarray(tokens_TD[0 if pooling == "cls" else -1])
    return np.asarray((np.max if pooling == "max" else np.mean)(tokens_TD[skipped:], axis=0))


def _unit(vector_D: NDArray[np.floating]) -> Vector:
    return np.asarray(vector_D / np.linalg.norm(vector_D), np.float32)


def _digest(text: str) -> bytes:
    return hashlib.sha256(text.encode(errors="replace")).digest()


def _identity(graph: Path, settings: Settings, dense: tuple[Dense, ...], *, centred: bool) -> str:
    """A hash of all that decides the vectors. The log knows a plain encoder by its graph's."""
    if settings == Settings() and not dense and not centred:
        return sha256(graph)
    layers = [(sha256(layer.weights), layer.tanh) for layer in dense]
    return _digest(repr((sha256(graph), astuple(settings), layers, centred))).hex()
