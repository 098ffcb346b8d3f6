"""Which model families habitd converts and trains, and how their tensors are laid out in a GGUF.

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
    "smollm3": "smollm3",
    "gemma3_text": "gemma3",
    "phi3": "phi3",  # Phi-4 too
}
_INTERLEAVED = ("llama", "granite", "smollm3")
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
    "self_attn.qkv_proj": "attn_qkv",
    "mlp.gate_up_proj": "ffn_up",
    "mlp.gate_proj": "ffn_gate",
    "mlp.up_proj": "ffn_up",
    "mlp.down_proj": "ffn_down",
    "shared_mlp.output_linear": "ffn_down",
}
_GEMMA_LAYER = _LAYER | {
    "post_attention_layernorm": "post_attention_norm",
    "pre_feedforward_layernorm": "ffn_norm",
    "post_feedforward_layernorm": "post_ffw_norm",
}
_FUSED = "shared_mlp.input_linear"  # gate rows, then up rows

Weights = NDArray[np.float32]


@dataclass(frozen=True)
class Family:
    architecture: str
    config: dict[str, Any]

    @classmethod
    def of(cls, folder: Path) -> "Family":
        """Reads config.json alone. Raises HabitError, with the cause, for any other family."""
        try:
            config = json.loads((folder / "config.json").read_bytes())
            kind = str(config.get("model_type"))
            family = cls(_ARCHITECTURES.get(kind, ""), config)
            obstacle = family._obstacle()
        except (OSError, ValueError, AttributeError, LookupError, TypeError) as error:
            raise HabitError(f"{folder} is not a model folder: {error!r}") from None
        if obstacle:
            raise HabitError(
                f"habitd cannot convert or train this {kind} model, as {obstacle}: "
                "choose another, or serve it from a ready file, with `model.gguf`"
            )
        return family

    @property
    def heads(self) -> int:
        return int(self.config["num_attention_heads"])

    @property
    def key_heads(self) -> int:
        return int(self.config.get("num_key_value_heads") or self.heads)

    @property
    def head_width(self) -> int:
        return int(self.config.get("head_dim") or self.config["hidden_size"] // self.heads)

    @property
    def window(self) -> int | None:
        """How many of the latest tokens a sliding layer sees. None if the model has none."""
        return self.config.get("sliding_window", 4096) if self.architecture == "gemma3" else None

    @property
    def sliding(self) -> list[bool]:
        """For each layer of a model with a window, whether it slides."""
        if kinds := self.config.get("layer_types"):
            return [kind == "sliding_attention" for kind in kinds]
        period = self.config.get("sliding_window_pattern", 6)
        return [(layer + 1) % period > 0 for layer in range(self.config["num_hidden_layers"])]

    def place(self, module: str, rows: Weights) -> Iterator[tuple[str, Weights]]:
        """GGUF names and rows for a module's weight, its bias or its LoRA B matrix."""
        if module.endswith("norm") and self.architecture == "gemma3":
            rows = rows + 1  # its norms store their scale less one
        if module in _TOP:
            yield _TOP[module], rows
            return
        layer, _, part = module.removeprefix("model.layers.").partition(".")
        names = _GEMMA_LAYER if self.architecture == "gemma3" else _LAYER
        if part == _FUSED:
            gate, up = np.split(rows, 2)
            yield f"blk.{layer}.ffn_gate", gate
            yield f"blk.{layer}.ffn_up", up
        elif part in names:
            heads = {"attn_q": self.heads, "attn_k": self.key_heads}.get(names[part])
            if heads and self.architecture in _INTERLEAVED:
                rows = _interleave(rows, heads)
            yield f"blk.{layer}.{names[part]}", rows
        else:
            raise HabitError(f"cannot convert the tensor {module}: use `model.gguf`")

    def _obstacle(self) -> str | None:
        """Why llama.cpp and the trainer would not compute the same model, if they would not."""
        config = self.config
        kinds = set(config.get("layer_types") or ()) - {"attention", "full_attention"}
        if config.get("vision_config"):
            return "it reads images too"
        if config.get("num_local_experts") or config.get("num_experts"):
            return "it is a mixture of experts"
        if other := kinds - {"sliding_attention"}:
            return f"its {min(other)} layers cannot take the trainer's attention mask"
        if not self.architecture:
            return f"its type is none of {', '.join(_ARCHITECTURES)}"
        if config.get("quantization_config"):
            return "its weights are quantized"
        if self.architecture == "gemma3":
            return self._gemma_obstacle()
        window = config.get("sliding_window") if self.architecture == "phi3" else None
        short = window and window < config["max_position_embeddings"]
        if kinds or short or config.get("use_sliding_window"):
            return "llama.cpp would ignore its sliding window"
        if self.architecture == "smollm3":
            layers, step = range(config["num_hidden_layers"]), config.get("no_rope_layer_interval")
            rotated = config.get("no_rope_layers") or [(n + 1) % (step or 4) for n in layers]
            if any(bool(rotated[n]) != bool((n + 1) % 4) for n in layers):
                return "llama.cpp leaves positions out of every fourth layer, and it does not"
        return None

    def _gemma_obstacle(self) -> str | None:
        config = self.config
        if config.get("use_bidirectional_attention"):
            return "it is an encoder"
        if config.get("attn_logit_softcapping") or config.get("final_logit_softcapping"):
            return "it caps its logits"
        if config.get("query_pre_attn_scalar", 256) != self.head_width:
            return "llama.cpp would scale its attention differently"
        return None


def _interleave(rows: Weights, heads: int) -> Weights:
    """transformers rotates the two halves of a head together; llama.cpp, adjacent rows."""
    halves = rows.reshape(heads, 2, -1, *rows.shape[1:])
    return halves.swapaxes(1, 2).reshape(rows.shape)
