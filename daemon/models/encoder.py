"""A fine-tuned encoder in ONNX, which classifies a text and tags its tokens."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

from habitd.daemon.models.coverage import MULTILINGUAL, covers
from habitd.daemon.models.download import fetch
from habitd.daemon.models.encoder_files import TOKENIZER
from habitd.daemon.models.onnx_session import open_session

SMALL = "sentence-transformers/all-MiniLM-L6-v2"
DEEP = "sentence-transformers/all-MiniLM-L12-v2"  # tags better, classifies no better, is slower
LONG = 400  # characters of the median text
POOLING = "1_Pooling/config.json"
WINDOW = 128  # tokens that are read at once
SHAPES = 6


@dataclass(frozen=True)
class Tokens:
    ids: list[int]
    shapes: list[int]  # which an uncased model could not see otherwise
    spans: list[tuple[int, int]]  # of characters; empty for a special token


def base_for(name: str, texts: Sequence[str], tags: bool) -> Path:
    """The folder of the model to fine-tune on these texts, with or without tags. Blocks."""
    if name == "auto":
        english = Tokenizer.from_file(str(fetch(SMALL, [TOKENIZER]) / TOKENIZER))
        name = DEEP if tags and median(map(len, texts)) < LONG else SMALL
        name = name if covers(english, texts) else MULTILINGUAL
    return fetch(
        name, ("config.json", TOKENIZER, "model.safetensors"), optional=[POOLING, "*token*.json"]
    )


def windows(tokenizer: Tokenizer, text: str) -> list[Tokens]:
    """The text's tokens, in pieces of the length that the tokenizer truncates to."""
    first, found = tokenizer.encode(text), []
    for one in (first, *first.overflowing):
        spans = [(end - len(text[start:end].lstrip()), end) for start, end in one.offsets]
        found.append(Tokens(one.ids, [_shape(text[slice(*span)]) for span in spans], spans))
    return found


class OnnxEncoder:
    """One file holds the weights, the tokenizer and `inventory`, which names the outputs."""

    def __init__(self, path: Path) -> None:
        self._session = open_session(path)
        stored = self._session.get_modelmeta().custom_metadata_map
        self.tokenizer = Tokenizer.from_str(stored["tokenizer"])
        self.inventory: str = stored["inventory"]

    def run(self, tokens: Tokens) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Log-probabilities of the classes, and of each token's tags. Blocks."""
        feeds = {"ids": np.array([tokens.ids]), "shapes": np.array([tokens.shapes])}
        classes_1C, tags_1TK = self._session.run(None, feeds)
        return classes_1C[0], tags_1TK[0]


def _shape(token: str) -> int:
    kinds = (not token, token.isdigit(), token[1:].isupper(), token[:1].isupper(), token.isalpha())
    return next((shape for shape, holds in enumerate(kinds) if holds), len(kinds))
