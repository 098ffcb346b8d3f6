"""Each family's real architecture at toy size, with random weights and a real vocabulary."""

import json
from pathlib import Path

import torch
import transformers
from huggingface_hub import snapshot_download

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
GRANITE = "ibm-granite/granite-4.0-350m"

SHAPE = {
    "hidden_size": 128,
    "intermediate_size": 160,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 2048,
    "initializer_range": 0.1,
}
SCALES = {
    "attention_multiplier": 0.25,
    "embedding_multiplier": 3.0,
    "residual_multiplier": 0.5,
    "logits_scaling": 2.0,
}
LLAMA_3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
FAMILIES = {
    "granitemoehybrid": SCALES
    | {
        "layer_types": ["attention"] * 2,
        "num_local_experts": 0,
        "num_experts_per_tok": 0,
        "shared_intermediate_size": 160,
        "position_embedding_type": "rope",
        "tie_word_embeddings": True,
    },
    "granite": SCALES,
    "llama": {"rope_parameters": LLAMA_3_ROPE},
    "qwen2": {},
    "qwen3": {"head_dim": 64},
}


def build(family, folder):
    tokenizer = _tokenizer(family)
    tokenizer.save_pretrained(folder)
    config = transformers.AutoConfig.for_model(
        family, vocab_size=len(tokenizer), **SHAPE, **FAMILIES[family]
    )
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config)
    for weight in model.parameters():
        if weight.ndim == 1:  # norms start as ones and biases as zeros, which would hide a mix-up
            weight.data += 0.2 * torch.randn_like(weight)
    model.save_pretrained(folder)
    return tokenizer


def _tokenizer(family):
    source = GRANITE if family.startswith("granite") else SMALL_MODEL
    files = Path(snapshot_download(source, allow_patterns=["*.json", "*.jinja"]))
    # Not AutoTokenizer, which may put another pre-tokenizer in place of the file's.
    real = transformers.PreTrainedTokenizerFast.from_pretrained(files)
    if not family.startswith("qwen"):
        return real
    # Qwen's own way of splitting text, over a smaller vocabulary with the same ChatML markers.
    bpe = json.loads((files / "tokenizer.json").read_bytes())["model"]
    return transformers.Qwen2Tokenizer(
        vocab=bpe["vocab"],
        merges=[tuple(m.split(" ") if isinstance(m, str) else m) for m in bpe["merges"]],
        eos_token="<|im_end|>",
        extra_special_tokens=["<|im_start|>"],
        chat_template=real.chat_template,
    )
