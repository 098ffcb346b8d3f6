"""Converts a folder of safetensors and its tokenizer to a GGUF, without torch."""

import json
import math
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import Any

import gguf
import numpy as np
from gguf import TokenType
from gguf.utility import SafetensorsLocal

from habitd.daemon.models.gguf.families import Family, Weights
from habitd.store.errors import HabitError

Q8_0 = gguf.GGMLQuantizationType.Q8_0

Update = tuple[Weights, Weights]
"""Two matrices whose product is added to a weight."""


def convert(
    folder: Path,
    target: Path,
    *,
    quantize: bool = True,
    updates: Mapping[str, Update] | None = None,
) -> None:
    """Writes the model to `target`, with `updates` merged into the modules that they name."""
    family = Family.of(folder)
    writer = gguf.GGUFWriter(target, family.architecture)
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0 if quantize else gguf.LlamaFileType.ALL_F32)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    # The writer's own spool is in the temporary folder, which is often held in memory.
    with SpooledTemporaryFile(dir=str(target.parent)) as writer.temp_file:
        _describe(writer, family, folder)
        _add_weights(writer, family, folder, dict(updates or {}), quantize=quantize)
        finish(writer)


def check(folder: Path) -> None:
    """Raises the HabitError that `convert` would for this config and tokenizer. Reads no weight."""
    family = Family.of(folder)
    _describe(gguf.GGUFWriter(None, family.architecture), family, folder)


def _describe(writer: gguf.GGUFWriter, family: Family, folder: Path) -> None:
    try:
        _add_shape(writer, family)
        _add_rope(writer, family)
        _add_tokenizer(writer, folder, family)
    except KeyError as error:
        raise HabitError(f"the config or tokenizer in {folder} lacks {error}") from None


def _add_weights(
    writer: gguf.GGUFWriter,
    family: Family,
    folder: Path,
    unmerged: dict[str, Update],
    *,
    quantize: bool,
) -> None:
    for name, weights in _tensors(folder):
        module, _, kind = name.rpartition(".")
        if kind == "inv_freq" or (module == "lm_head" and family.config.get("tie_word_embeddings")):
            continue
        if kind == "weight" and module in unmerged:
            weights = weights + np.matmul(*unmerged.pop(module))
        for place, rows in family.place(module, weights):
            if quantize and rows.ndim == 2 and rows.shape[1] % 32 == 0:
                writer.add_tensor(f"{place}.{kind}", gguf.quantize(rows, Q8_0), raw_dtype=Q8_0)
            else:
                writer.add_tensor(f"{place}.{kind}", np.ascontiguousarray(rows))
    if unmerged:
        raise HabitError(
            f"the adapter is for another model: this one has no {next(iter(unmerged))}"
        )


def finish(writer: gguf.GGUFWriter) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _tensors(folder: Path) -> Iterator[tuple[str, Weights]]:
    if not (shards := sorted(folder.glob("model*.safetensors"))):
        raise HabitError(f"{folder} has no model.safetensors; pickled weights are never loaded")
    for shard in shards:
        yield from read_shard(shard)


def read_shard(shard: Path) -> Iterator[tuple[str, Weights]]:
    for name, tensor in SafetensorsLocal(shard).tensors.items():
        raw = np.asarray(tensor.mmap_bytes())
        match tensor.dtype:
            case "BF16":  # the top half of a float32
                values = np.left_shift(raw.view("<u2"), 16, dtype=np.uint32).view(np.float32)
            case "F16" | "F32":
                values = raw.view("<f2" if tensor.dtype == "F16" else "<f4").astype(np.float32)
            case other:
                raise HabitError(f"{shard} holds {other} weights: choose an unquantized model")
        yield name, values.reshape(tensor.shape)


def _add_shape(writer: gguf.GGUFWriter, family: Family) -> None:
    config = family.config
    writer.add_vocab_size(config["vocab_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(
        config.get("shared_intermediate_size") or config["intermediate_size"]
    )
    writer.add_head_count(family.heads)
    writer.add_head_count_kv(family.key_heads)
    writer.add_key_length(family.head_width)
    writer.add_value_length(family.head_width)
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    if family.architecture == "granite":
        writer.add_attention_scale(config["attention_multiplier"])
        writer.add_embedding_scale(config["embedding_multiplier"])
        writer.add_residual_scale(config["residual_multiplier"])
        writer.add_logit_scale(config["logits_scaling"])
    if family.window:
        writer.add_sliding_window(family.window)
        writer.add_sliding_window_pattern(family.sliding)
    elif family.architecture == "phi3":
        writer.add_sliding_window(0)


def _add_rope(writer: gguf.GGUFWriter, family: Family) -> None:
    config, width = family.config, family.head_width
    rope: dict[str, Any] = config.get("rope_parameters") or config.get("rope_scaling") or {}
    usual_theta = {"gemma3": 1e6, "smollm3": 2e6}.get(family.architecture, 10_000)
    if family.architecture == "gemma3":
        near = rope.get("sliding_attention", {}).get("rope_theta")
        writer.add_rope_freq_base_swa(float(near or config.get("rope_local_base_freq", 10_000)))
        rope = rope.get("full_attention", rope)
    if family.architecture == "phi3":
        width = int(width * (config | rope).get("partial_rotary_factor", 1))
    theta = float(rope.get("rope_theta") or config.get("rope_theta", usual_theta))
    writer.add_rope_dimension_count(width)
    writer.add_rope_freq_base(theta)
    kind = rope.get("rope_type") or rope.get("type") or "default"
    if kind == "llama3":
        # Slow frequencies are divided by the factor, fast ones are kept, and those between blend.
        frequencies = theta ** (-np.arange(0, width, 2) / width)
        turns = rope["original_max_position_embeddings"] * frequencies
        low, high = rope["low_freq_factor"], rope["high_freq_factor"]
        kept = np.clip((turns / (2 * np.pi) - low) / (high - low), 0, 1)
        divisors = 1 / ((1 - kept) / rope["factor"] + kept)
        writer.add_tensor("rope_freqs.weight", divisors.astype(np.float32))
    elif kind == "longrope" and family.architecture == "phi3":
        _add_long_rope(writer, config | rope)
    elif kind != "default" or config.get("position_embedding_type", "rope") != "rope":
        raise HabitError(
            f"cannot convert this model's position encoding ({kind}): use `model.gguf`"
        )


def _add_long_rope(writer: gguf.GGUFWriter, rope: dict[str, Any]) -> None:
    """Divisors of the frequencies: one set for the original context, and one for a longer."""
    original = rope["original_max_position_embeddings"]
    stretch = max(rope.get("factor") or rope["max_position_embeddings"] / original, 1)
    scale = rope.get("attention_factor") or math.sqrt(1 + math.log(stretch, original))
    writer.add_rope_scaling_orig_ctx_len(original)
    writer.add_rope_scaling_attn_factors(scale)
    for reach in ("long", "short"):
        divisors = np.array(rope[f"{reach}_factor"], np.float32)
        writer.add_tensor(f"rope_factors_{reach}.weight", divisors)


def _add_tokenizer(writer: gguf.GGUFWriter, folder: Path, family: Family) -> None:
    try:
        tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
        settings = json.loads((folder / "tokenizer_config.json").read_bytes())
    except (OSError, ValueError) as error:
        raise HabitError(f"cannot read the model's tokenizer: {error}") from None
    model, size = tokenizer["model"], family.config["vocab_size"]
    if model.get("type", "BPE") != "BPE":
        raise HabitError(f"cannot convert a {model['type']} tokenizer: use `model.gguf`")
    template = _template(folder, settings)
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
    if family.architecture == "gemma3":
        writer.add_add_space_prefix(False)
        # Its added tokens include plain text: runs of white space, and HTML tags.
        for one in tokenizer["added_tokens"]:
            token, text = one["id"], one["content"].replace("▁", " ")
            if token < size and text.isspace():
                spellings[token], types[token] = text, TokenType.USER_DEFINED
            elif token < size and not one["special"] and text not in template:
                types[token] = TokenType.NORMAL
    writer.add_token_list(spellings)
    writer.add_token_types(types)

    if pieces:
        writer.add_tokenizer_model("llama")
        writer.add_token_scores([-float(token) for token in range(size)])  # earlier merges win
    else:
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre(_pre_tokenizer(tokenizer))
        writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in model["merges"]])
    special = {"bos_token": writer.add_bos_token_id, "eos_token": writer.add_eos_token_id}
    for key, add in special.items():
        if named := settings.get(key):
            add(ids[named["content"] if isinstance(named, dict) else named])
    writer.add_add_bos_token(False)  # the template writes it
    writer.add_chat_template(template)


def _pre_tokenizer(tokenizer: dict[str, Any]) -> str:
    """llama.cpp's name for the way that this tokenizer splits text before merging."""
    steps = json.dumps(tokenizer["pre_tokenizer"])
    if r"\\p{N}{1,3}" in steps:
        if r"\\p{Lu}" in steps:
            return "gpt-4o"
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
