"""A Hugging Face tokenizer and chat template, as GGUF metadata."""

import json
import re
from pathlib import Path
from typing import Any

import gguf
from gguf import TokenType

from habitd.store.errors import HabitError


def add_tokenizer(writer: gguf.GGUFWriter, folder: Path, size: int) -> None:
    try:
        tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
        settings = json.loads((folder / "tokenizer_config.json").read_bytes())
    except (OSError, ValueError) as error:
        raise HabitError(f"cannot read the model's tokenizer: {error}") from None
    model = tokenizer["model"]
    added = {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    ids: dict[str, int] = model["vocab"] | added
    pieces = bool(model.get("byte_fallback"))  # SentencePiece, as Llama 2 has

    spellings, types = [f"[PAD{token}]" for token in range(size)], [TokenType.UNUSED] * size
    for spelling, token in ids.items():
        if token < size:
            is_byte = pieces and re.fullmatch("<0x[0-9A-F]{2}>", spelling)
            plain = TokenType.BYTE if is_byte else TokenType.NORMAL
            spellings[token] = spelling
            types[token] = TokenType.CONTROL if spelling in added else plain
    writer.add_token_list(spellings)
    writer.add_token_types(types)

    if pieces:
        writer.add_tokenizer_model("llama")
        writer.add_token_scores([-float(token) for token in range(size)])  # earlier merges win
    else:
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre(_splitter(tokenizer))
        writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in model["merges"]])
    for key, add in (
        ("bos_token", writer.add_bos_token_id),
        ("eos_token", writer.add_eos_token_id),
    ):
        if named := settings.get(key):
            add(ids[named["content"] if isinstance(named, dict) else named])
    writer.add_add_bos_token(False)  # the template writes it
    writer.add_chat_template(_template(folder, settings))


def _splitter(tokenizer: dict[str, Any]) -> str:
    """llama.cpp's name for the way that this tokenizer splits text before merging."""
    steps = json.dumps(tokenizer["pre_tokenizer"])
    if r"\\p{N}{1,3}" in steps:
        return "llama-bpe" if tokenizer["model"].get("ignore_merges") else "dbrx"
    if r"\\p{N}|" in steps:
        return "qwen2"
    if '"Split"' in steps:
        raise HabitError("cannot convert this model's pre-tokenizer: use `model.gguf`")
    return "smollm" if '"Digits"' in steps else "gpt-2"


def _template(folder: Path, settings: dict[str, Any]) -> str:
    if (file := folder / "chat_template.jinja").exists():
        return file.read_text(encoding="utf-8")
    template = settings.get("chat_template")
    if isinstance(template, list):
        template = next((one["template"] for one in template if one["name"] == "default"), None)
    if not template:
        raise HabitError(f"{folder} has no chat template: choose an instruction-tuned model")
    return str(template)
