"""Finds a sentence encoder's ONNX graph, converting it if need be, and reads its settings.

The settings are those of sentence-transformers. An encoder that has none is pooled by the mean.
"""

import subprocess
import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from habitd.daemon.models import download
from habitd.daemon.text import read_json
from habitd.store.errors import HabitError

GRAPH, TOKENIZER = "onnx/model.onnx", "tokenizer.json"
GRAPHS = (GRAPH, "model.onnx")
SETTINGS: tuple[str, ...] = ("config.json", "modules.json", "*sentence_*.json", "*_Pooling/*.json")
SETTINGS += ("*_Dense/*.json", "*_Dense/*.safetensors")
SOURCES = ("model*.safetensors*", "*token*.json", "vocab.*", "merges.txt", "*.model")
USUAL_WINDOW, WIDEST_WINDOW = 256, 512  # tokens; attention costs the square of them

_POOLINGS = {"mean": "mean", "mean_tokens": "mean", "cls": "cls", "cls_token": "cls"}
_POOLINGS |= {"max": "max", "max_tokens": "max", "lasttoken": "last"}
_CONVERTER = "habitd.trainer.convert_encoder"


@dataclass(frozen=True)
class Settings:
    window: int = USUAL_WINDOW  # the most tokens in one pass
    pooling: str = "mean"
    prompt: str = ""  # goes before every text
    pools_prompt: bool = True
    lower_case: bool = False


@dataclass(frozen=True)
class Dense:
    """A linear layer after the pooling."""

    weights: Path
    tanh: bool


@dataclass(frozen=True)
class EncoderFiles:
    folder: Path  # has the graph and the tokenizer
    graph: Path
    settings: Settings
    dense: tuple[Dense, ...]


def find(name: str) -> EncoderFiles:
    """Takes a name on the hub, or a folder. Raises HabitError if habitd cannot run it. Blocks."""
    source = download.local(name, (TOKENIZER,))
    if not (source and source.is_dir() and (_graph(source) or _graph(_converted(name, source)))):
        source = _complete(name)
    try:
        settings, dense = _settings(source)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise HabitError(f"cannot use the embedder {name}: {error}") from None
    folder = source
    if not _graph(source):
        convert = partial(run_converter, _CONVERTER, f"the embedder {name}", source)
        folder = download.converted(_converted(name, source), convert)
    return EncoderFiles(folder, _graph(folder) or folder / GRAPH, settings, dense)


def _complete(name: str) -> Path:
    """Downloads the model's graph or, if it has none, its weights."""
    for graph in GRAPHS:
        folder = download.from_hub(name, (*SETTINGS, TOKENIZER, f"{graph}*"))
        if _graph(folder):
            return folder
    folder = download.from_hub(name, SOURCES)
    if not any(folder.glob("model*.safetensors")):
        raise HabitError(
            f"the embedder {name} has neither {GRAPH} with {TOKENIZER}, nor model.safetensors"
        )
    return folder


def _graph(folder: Path) -> Path | None:
    found = (folder / graph for graph in GRAPHS if (folder / graph).is_file())
    return next(found, None) if (folder / TOKENIZER).is_file() else None


def _converted(name: str, source: Path) -> Path:
    return download.cache_path(name, source, "onnx")


def run_converter(module: str, name: str, source: Path, target: Path) -> None:
    """In a process of its own, as it needs torch."""
    command = [sys.executable, "-P", "-m", module, str(source), str(target)]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise HabitError(f"cannot convert {name}: {cause or 'it was killed'}")


def _settings(folder: Path) -> tuple[Settings, tuple[Dense, ...]]:
    def read(path: str) -> Any:
        return read_json(folder / path) if (folder / path).is_file() else {}

    pooling, dense = read("1_Pooling/config.json"), []
    for module in read("modules.json"):
        kind = module["type"].rpartition(".")[2]
        own = read(str(Path(module["path"], "config.json")))
        if kind == "Pooling":
            pooling = own
        elif kind == "Dense":
            dense.append(_dense(folder / module["path"], own))
        elif kind not in ("Transformer", "Normalize"):
            raise ValueError(f"it has a {kind} module, and only Pooling, Dense and Normalize work")
    encoder, prompts = read("sentence_bert_config.json"), read("config_sentence_transformers.json")
    lengths = (
        encoder.get("max_seq_length") or USUAL_WINDOW,
        read("config.json").get("max_position_embeddings"),
        WIDEST_WINDOW,
    )
    default = prompts.get("default_prompt_name")
    settings = Settings(
        window=min(filter(None, lengths)),
        pooling=_pooling(pooling),
        prompt=prompts["prompts"][default] if default else "",
        pools_prompt=pooling.get("include_prompt", True),
        lower_case=encoder.get("do_lower_case", False),
    )
    return settings, tuple(dense)


def _pooling(config: dict[str, Any]) -> str:
    flags = [key.removeprefix("pooling_mode_") for key, on in config.items() if on is True]
    modes = [flag for flag in flags if flag not in config]
    mode = str(config.get("pooling_mode") or " and ".join(modes) or "mean")
    if mode not in _POOLINGS:
        raise ValueError(f"it pools by {mode}, and only mean, CLS, max or last token work")
    return _POOLINGS[mode]


def _dense(folder: Path, config: dict[str, Any]) -> Dense:
    activation = config.get("activation_function", "Tanh").rpartition(".")[2]
    if activation not in ("Tanh", "Identity"):
        raise ValueError(f"its Dense module ends in {activation}, and only Tanh or Identity work")
    if not (weights := folder / "model.safetensors").is_file():
        raise ValueError(f"it has no {folder.name}/model.safetensors")
    return Dense(weights, activation == "Tanh")
