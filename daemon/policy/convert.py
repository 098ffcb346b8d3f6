"""A folder of safetensors to a GGUF, without torch."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf.utility import SafetensorsLocal

from habitd.daemon.policy.convert_tokenizer import add_tokenizer
from habitd.daemon.policy.families import Family, Weights
from habitd.store.errors import HabitError

Q8_0 = gguf.GGMLQuantizationType.Q8_0

Update = tuple[Weights, Weights]
"""Their product is added to a weight."""


def convert(
    folder: Path,
    target: Path,
    *,
    quantize: bool = True,
    updates: Mapping[str, Update] | None = None,
) -> None:
    """`updates` are merged into the modules that they name."""
    left = dict(updates or {})
    family = Family.of(folder)
    writer = gguf.GGUFWriter(target, family.architecture, use_temp_file=True)
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0 if quantize else gguf.LlamaFileType.ALL_F32)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    _add_shape(writer, family)
    _add_rope(writer, family)
    add_tokenizer(writer, folder, family.config["vocab_size"])
    for name, weights in _tensors(folder):
        module, _, kind = name.rpartition(".")
        if kind == "inv_freq" or (module == "lm_head" and family.config.get("tie_word_embeddings")):
            continue
        if kind == "weight" and module in left:
            weights = weights + np.matmul(*left.pop(module))
        for place, rows in family.place(module, weights):
            if quantize and rows.ndim == 2 and rows.shape[1] % 32 == 0:
                writer.add_tensor(f"{place}.{kind}", gguf.quantize(rows, Q8_0), raw_dtype=Q8_0)
            else:
                writer.add_tensor(f"{place}.{kind}", np.ascontiguousarray(rows))
    if left:
        raise HabitError(f"the adapter is for another model: this one has no {next(iter(left))}")
    finish(writer)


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


def _head_width(family: Family) -> int:
    return int(family.config.get("head_dim") or family.config["hidden_size"] // family.heads)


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
    writer.add_key_length(_head_width(family))
    writer.add_value_length(_head_width(family))
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    if family.architecture == "granite":
        writer.add_attention_scale(config["attention_multiplier"])
        writer.add_embedding_scale(config["embedding_multiplier"])
        writer.add_residual_scale(config["residual_multiplier"])
        writer.add_logit_scale(config["logits_scaling"])


def _add_rope(writer: gguf.GGUFWriter, family: Family) -> None:
    config, width = family.config, _head_width(family)
    rope: dict[str, Any] = config.get("rope_parameters") or config.get("rope_scaling") or {}
    theta = float(rope.get("rope_theta") or config.get("rope_theta", 10_000))
    writer.add_rope_dimension_count(width)
    writer.add_rope_freq_base(theta)
    kind = rope.get("rope_type") or rope.get("type") or "default"
    if kind == "llama3":
        # Slow frequencies are divided by the factor, fast ones are kept, and those between blend.
        turns = rope["original_max_position_embeddings"] * theta ** (
            -np.arange(0, width, 2) / width
        )
        low, high = rope["low_freq_factor"], rope["high_freq_factor"]
        kept = np.clip((turns / (2 * np.pi) - low) / (high - low), 0, 1)
        divisors = 1 / ((1 - kept) / rope["factor"] + kept)
        writer.add_tensor("rope_freqs.weight", divisors.astype(np.float32))
    elif kind != "default" or config.get("position_embedding_type", "rope") != "rope":
        raise HabitError(
            f"cannot convert this model's position encoding ({kind}): use `model.gguf`"
        )
