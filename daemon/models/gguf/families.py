"""How the tensors of Granite, Llama and Qwen models are laid out in a GGUF.

Base weights and adapters both go through here, so the two cannot disagree.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from habitd.store.errors import HabitError

_ARCHITECTURES = {
    "llama": "llama",
    "granite": "granite",
    "granitemoehybrid": "granite",  # only its dense, attention-only members
    "qwen2": "qwen2",
    "qwen3": "qwen3",
}
_TOP = {"model.embed_tokens": "token_embd", "model.norm": "output_norm", "lm_head": "output"}
_LAYER = {
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.o_proj": "attn_output",
    "self_attn.q_norm": "attn_q_norm",
    "self_attn.k_norm": "attn_k_norm",
    "mlp.gate_proj": "ffn_gate",
    "mlp.up_proj": "ffn_up",
    "mlp.down_proj": "ffn_down",
    "shared_mlp.output_linear": "ffn_down",
}
_FUSED = "shared_mlp.input_linear"  # gate rows, then up rows

Weights = NDArray[np.float32]


@dataclass(frozen=True)
class Family:
    architecture: str
    config: dict[str, Any]

    @classmethod
    def of(cls, folder: Path) -> "Family":
        try:
            config = json.loads((folder / "config.json").read_bytes())
        except (OSError, ValueError) as error:
            raise HabitError(f"{folder} is not a model folder: {error}") from None
        kind = config.get("model_type")
        layers = set(config.get("layer_types") or ()) - {"attention", "full_attention"}
        if kind not in _ARCHITECTURES or layers or config.get("num_local_experts"):
            raise HabitError(
                f"habitd converts and trains dense Granite, Llama and Qwen models, and this "
                f"{kind} model is none of them: serve it from a ready file, with `model.gguf`"
            )
        return cls(_ARCHITECTURES[kind], config)

    @property
    def heads(self) -> int:
        return int(self.config["num_attention_heads"])

    @property
    def key_heads(self) -> int:
        return int(self.config.get("num_key_value_heads") or self.heads)

    def place(self, module: str, rows: Weights) -> Iterator[tuple[str, Weights]]:
        """GGUF names and rows for a module's weight, its bias or its LoRA B matrix."""
        if module in _TOP:
            yield _TOP[module], rows
            return
        layer, _, part = module.removeprefix("model.layers.").partition(".")
        if part == _FUSED:
            gate, up = np.split(rows, 2)
            yield f"blk.{layer}.ffn_gate", gate
            yield f"blk.{layer}.ffn_up", up
        elif part in _LAYER:
            heads = {"attn_q": self.heads, "attn_k": self.key_heads}.get(_LAYER[part])
            if heads and self.architecture in ("llama", "granite"):
                rows = _interleave(rows, heads)
            yield f"blk.{layer}.{_LAYER[part]}", rows
        else:
            raise HabitError(f"cannot convert the tensor {module}: use `model.gguf`")


def _interleave(rows: Weights, heads: int) -> Weights:
    """transformers rotates the two halves of a head together; llama.cpp, adjacent rows."""
    halves = rows.reshape(heads, 2, -1, *rows.shape[1:])
    return halves.swapaxes(1, 2).reshape(rows.shape)
