"""The sentence encoder that suits the examples' language, and retrieval with it."""

import re
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

import torch
from huggingface_hub import snapshot_download
from transformers import AutoModel, AutoTokenizer

ENGLISH = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
MOST_TOKENS = 256


def body_for(texts: Sequence[str]) -> Path:
    """The English encoder's folder if its vocabulary has most of the longer words whole."""
    known = AutoTokenizer.from_pretrained(_folder(ENGLISH)).get_vocab()
    words = re.findall(r"[^\W\d_]{4,}", " ".join(texts).lower())
    english = words and fmean(word in known for word in words) > 0.5
    return _folder(ENGLISH if english else MULTILINGUAL)


def _folder(name: str) -> Path:
    wanted = ["*.json", "model.safetensors"]
    return Path(snapshot_download(name, allow_patterns=wanted, ignore_patterns=["o*/*"]))


def mean_pooled(states_BTD: torch.Tensor, mask_BT: torch.Tensor) -> torch.Tensor:
    return (states_BTD * mask_BT[..., None]).sum(1) / mask_BT.sum(1, keepdim=True)


class Retriever:
    def __init__(self, body: Path, texts: Sequence[str]) -> None:
        self._tokenizer = AutoTokenizer.from_pretrained(body)
        self._model = AutoModel.from_pretrained(body)
        self._vectors_ND = torch.stack([self._embed(text) for text in texts])

    def nearest(self, text: str, most: int) -> tuple[list[int], torch.Tensor]:
        """The rows of the most similar texts, the best first, and their cosines."""
        top = (self._vectors_ND @ self._embed(text)).topk(min(most, len(self._vectors_ND)))
        return top.indices.tolist(), top.values

    @torch.inference_mode()
    def _embed(self, text: str) -> torch.Tensor:
        batch = self._tokenizer(text, truncation=True, max_length=MOST_TOKENS, return_tensors="pt")
        mean_D = mean_pooled(self._model(**batch).last_hidden_state, batch["attention_mask"])[0]
        return mean_D / mean_D.norm()
