"""The files of a larger model that teaches the base model."""

from pathlib import Path

from tokenizers import Tokenizer

from habitd.daemon.models import download
from habitd.store.errors import HabitError


def teacher_files(name: str, base: Path) -> tuple[Path, Path]:
    """Its folder of weights, and its GGUF. The vocabulary is checked before the weights come."""
    if _vocabulary(download.fetch(name, ["tokenizer.json"])) != _vocabulary(base):
        raise HabitError(
            f"train.teacher, {name}, has another vocabulary than model.base, so it cannot score "
            "that model's tokens: name a larger model of the same family"
        )
    return download.weights(name), download.quantized(name)


def _vocabulary(folder: Path) -> dict[str, int]:
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    return dict(tokenizer.get_vocab(with_added_tokens=False))
