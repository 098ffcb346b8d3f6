"""Each family's real architecture at toy size, with random weights and its kind of vocabulary."""

import copy
import json
from pathlib import Path

import gguf
import numpy as np
import tokenizers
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
    "smollm3": {"num_hidden_layers": 4, "pad_token_id": None},  # the fourth has no positions
    "gemma3_text": {
        "head_dim": 64,
        "query_pre_attn_scalar": 64,
        "sliding_window": 8,
        "layer_types": ["sliding_attention", "full_attention"],
    },
    "phi3": {
        "pad_token_id": None,
        "max_position_embeddings": 8192,
        "original_max_position_embeddings": 2048,
        "rope_parameters": {
            "rope_type": "longrope",
            "partial_rotary_factor": 0.75,
            "short_factor": [1 + n / 4 for n in range(12)],
            "long_factor": [9.0] * 12,
        },
    },
}
PHI_4_WORDS = (  # the o200k pattern
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+"
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?|"
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*"
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?|"
    r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
GEMMA_TURNS = (
    "{{ bos_token }}{% for m in messages %}<start_of_turn>{{ m.role }}\n{{ m.content }}"
    "<end_of_turn>\n{% endfor %}{% if add_generation_prompt %}<start_of_turn>assistant\n{% endif %}"
)


def build(family, folder):
    tokenizer = _tokenizer(family)
    tokenizer.save_pretrained(folder)
    config = transformers.AutoConfig.for_model(
        family, vocab_size=len(tokenizer), **copy.deepcopy(SHAPE | FAMILIES[family])
    )
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config)
    for weight in model.parameters():
        if weight.ndim == 1:  # norms start as ones and biases as zeros, which would hide a mix-up
            weight.data += 0.2 * torch.randn_like(weight)
    model.save_pretrained(folder)
    return tokenizer


def write_gguf(path, source, *, hybrid):
    """Two layers on the vocabulary of `source`: Qwen3's, or LFM2's, whose first is recurrent."""
    family, fields = "lfm2" if hybrid else "qwen3", gguf.GGUFReader(source).fields
    writer = gguf.GGUFWriter(path, family)
    for name, field in fields.items():
        if name.startswith("tokenizer."):
            writer.add_key_value(name, field.contents(), *field.types)
    sizes = {"block_count": 2, "context_length": 4096, "attention.head_count": 1}
    sizes |= {"embedding_length": 64, "feed_forward_length": 64, "shortconv.l_cache": 3}
    for name, value in sizes.items():
        writer.add_uint32(f"{family}.{name}", value)
    writer.add_head_count_kv([int(not hybrid), 1])
    writer.add_layer_norm_rms_eps(1e-5)
    every = {f"ffn_{one}": (64, 64) for one in ("gate", "up", "down")}
    every |= {"attn_norm": 64, "ffn_norm": 64}
    attention = {f"attn_{one}": (64, 64) for one in ("q", "k", "v", "output")}
    attention |= {"attn_q_norm": 64, "attn_k_norm": 64}
    recurrent = {"conv": (64, 3), "in_proj": (192, 64), "out_proj": (64, 64)}
    recurrent = {f"shortconv.{name}": shape for name, shape in recurrent.items()}
    shapes = {"token_embd": (len(fields["tokenizer.ggml.tokens"].data), 64)}
    shapes["token_embd_norm" if hybrid else "output_norm"] = 64
    for n, layer in enumerate((recurrent if hybrid else attention, attention)):
        shapes |= {f"blk.{n}.{name}": shape for name, shape in (every | layer).items()}
    random = np.random.default_rng(0)
    for name, shape in shapes.items():
        weight = random.normal(name.endswith("norm"), 0.2, shape)
        writer.add_tensor(f"{name}.weight", weight.astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _tokenizer(family):
    if family == "gemma3_text":
        return _like_gemmas()
    source = GRANITE if family.startswith("granite") else SMALL_MODEL
    files = Path(snapshot_download(source, allow_patterns=["*.json", "*.jinja"]))
    # Not AutoTokenizer, which may put another pre-tokenizer in place of the file's.
    real = transformers.PreTrainedTokenizerFast.from_pretrained(files)
    if family == "phi3":
        steps = tokenizers.pre_tokenizers
        words = steps.Split(tokenizers.Regex(PHI_4_WORDS), "isolated")
        as_bytes = steps.ByteLevel(add_prefix_space=False, use_regex=False)
        real.backend_tokenizer.pre_tokenizer = steps.Sequence([words, as_bytes])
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


def _like_gemmas():
    """SentencePiece's pieces with no leading space, and white space among the added tokens."""
    markers = ["<pad>", "<eos>", "<bos>", "<start_of_turn>", "<end_of_turn>"]
    pieces = [*markers, *(f"<0x{n:02X}>" for n in range(256)), *"▁abcdefghijklmnopqrstuvwxyz"]
    merges = [("t", "h"), ("▁", "th"), ("▁th", "e"), ("o", "n"), ("▁", "on"), ("l", "l")]
    vocab = {piece: n for n, piece in enumerate([*pieces, *map("".join, merges)])}
    made = tokenizers.Tokenizer(tokenizers.models.BPE(vocab, merges, byte_fallback=True))
    made.normalizer = tokenizers.normalizers.Replace(" ", "▁")
    made.add_special_tokens(markers)
    made.add_tokens(["\n", "\n\n", "<table>"])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=made, bos_token="<bos>", eos_token="<eos>", chat_template=GEMMA_TURNS
    )
