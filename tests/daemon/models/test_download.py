"""What is downloaded, and where a conversion keeps its data."""

import json
import tempfile
from fnmatch import fnmatch

import numpy as np
import pytest
from gguf import GGUFReader
from safetensors.numpy import save

from habitd.daemon.models import download
from habitd.daemon.models.gguf import convert
from habitd.store.errors import HabitError

CONFIG = {
    "model_type": "llama",
    "vocab_size": 2,
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 4,
    "num_attention_heads": 1,
    "max_position_embeddings": 4096,
    "rms_norm_eps": 1e-5,
}
TOKENIZER = {
    "model": {"type": "BPE", "vocab": {"a": 0, "aa": 1}, "merges": ["a a"]},
    "added_tokens": [],
    "pre_tokenizer": None,
}


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Publishes one model. Returns the folder that its files are downloaded to."""
    files, cache = {}, tmp_path / "hub"

    def snapshot_download(name, allow_patterns, local_files_only=False):
        if not local_files_only:
            cache.mkdir(exist_ok=True)
            for file, content in files.items():
                if any(fnmatch(file, pattern) for pattern in allow_patterns):
                    (cache / file).write_bytes(content)
        return cache.resolve(strict=True)

    def publish(config=None, tokenizer=None, template="{{ messages }}"):
        described = {
            "config.json": CONFIG | (config or {}),
            "tokenizer.json": TOKENIZER | (tokenizer or {}),
            "tokenizer_config.json": {"chat_template": template},
        }
        files.update({name: json.dumps(value).encode() for name, value in described.items()})
        files["model.safetensors"] = save({"lm_head.weight": np.ones((2, 32), np.float32)})
        return cache

    monkeypatch.setattr(download, "snapshot_download", snapshot_download)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return publish


@pytest.mark.parametrize("get", [download.weights, download.quantized])
@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"model_type": "gpt2"}, "its type is none of llama"),
        ({"model_type": "gemma3", "vision_config": {"patch_size": 14}}, "images"),
        ({"model_type": "qwen3_moe", "num_experts": 128}, "mixture of experts"),
        ({"model_type": "granitemoehybrid", "layer_types": ["attention", "mamba"]}, "its mamba"),
        ({"quantization_config": {"bits": 4}}, "quantized"),
        ({"model_type": "phi3", "sliding_window": 2047}, "sliding window"),
        ({"model_type": "qwen2", "use_sliding_window": True}, "sliding window"),
        ({"model_type": "smollm3", "no_rope_layers": [1, 0, 1, 0]}, "every fourth"),
        ({"model_type": "gemma3_text", "query_pre_attn_scalar": 168}, "scale its attention"),
    ],
)
def test_a_family_is_refused_by_its_config_alone(hub, get, config, cause):
    cache = hub(config)
    with pytest.raises(HabitError, match=cause):
        get("some/model")
    assert [file.name for file in cache.iterdir()] == ["config.json"]


@pytest.mark.parametrize(
    ("published", "cause"),
    [
        ({"config": {"rope_scaling": {"type": "yarn"}}}, "yarn"),
        ({"tokenizer": {"pre_tokenizer": {"type": "Split"}}}, "pre-tokenizer"),
        ({"tokenizer": {"model": {"type": "Unigram"}}}, "Unigram"),
        ({"template": None}, "no chat template"),
    ],
)
def test_what_only_conversion_needs_is_checked_before_the_weights_come(hub, published, cause):
    cache = hub(**published)
    with pytest.raises(HabitError, match=cause):
        download.quantized("some/model")
    assert not (cache / "model.safetensors").exists()
    assert (download.weights("some/model") / "model.safetensors").exists()  # beside model.gguf


def test_conversion_keeps_nothing_in_the_temporary_folder(hub, tmp_path, monkeypatch):
    hub()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    gguf = download.quantized("some/model")
    assert [tensor.name for tensor in GGUFReader(gguf).tensors] == ["output.weight"]
    assert {file.suffix for file in gguf.parent.iterdir()} <= {".gguf", ".lock"}


def test_a_config_without_a_size_is_named(hub):
    hub()
    folder = download.weights("some/model")
    (folder / "config.json").write_text('{"model_type": "llama"}')
    with pytest.raises(HabitError, match="lacks 'vocab_size'"):
        convert.check(folder)
