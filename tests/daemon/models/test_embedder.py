import json
import shutil
import subprocess

import numpy as np
import pytest
import safetensors.numpy
import torch
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from transformers import BertConfig, BertModel, PreTrainedTokenizerFast

from habitd.daemon.config.schema import Model
from habitd.daemon.models import embedder
from habitd.daemon.models.embedder import MOST_TOKENS, OnnxEmbedder, chunks
from habitd.store.adapters import sha256
from habitd.store.errors import HabitError
from habitd.trainer.convert_encoder import convert

WORDS = ["[UNK]", "[CLS]", "[SEP]", "query", ":", *"abcdefgh"]
POOLING, PROMPTS = "1_Pooling/config.json", "config_sentence_transformers.json"
QUERY = {"prompts": {"query": "query: "}, "default_prompt_name": "query"}


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    """A random BERT: the model, its folder, and the folder of its conversion."""
    source, converted = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("converted")
    words = Tokenizer(models.WordLevel({word: n for n, word in enumerate(WORDS)}, "[UNK]"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    words.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
    PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(source)
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    shape = BertConfig(vocab_size=len(WORDS), num_hidden_layers=1, initializer_range=0.5, **sizes)
    (model := BertModel(shape).eval()).save_pretrained(source)
    convert(source, converted)
    return model, source, converted


@pytest.fixture
def load(bert, tmp_path, monkeypatch):
    """Opens the converted BERT with these JSON files beside it, and does not centre it."""
    monkeypatch.setattr(embedder, "NARROW", 2)
    shutil.copytree(bert[2], tmp_path, dirs_exist_ok=True)

    def load(files=None, threads=1):
        for name, content in (files or {}).items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(json.dumps(content))
        return OnnxEmbedder(str(tmp_path), threads)

    return load


def states(bert, text):
    ids = [WORDS.index(word) for word in f"[CLS] {text} [SEP]".split()]
    return bert[0](torch.tensor([ids]))[0][0].detach().numpy()


def unit(vector):
    return vector / np.linalg.norm(vector)


def near(vector):
    return pytest.approx(unit(vector), abs=1e-4)


@pytest.mark.parametrize(
    ("pooling", "pool"),
    [
        ({}, lambda tokens: tokens.mean(0)),
        ({"pooling_mode_cls_token": True, "include_prompt": True}, lambda tokens: tokens[0]),
        ({"pooling_mode_lasttoken": True}, lambda tokens: tokens[-1]),
        ({"pooling_mode": "max"}, lambda tokens: tokens.max(0)),
    ],
)
def test_an_encoder_is_pooled_as_it_says(bert, load, pooling, pool):
    assert load({POOLING: pooling}).embed("a b c") == near(pool(states(bert, "a b c")))


@pytest.mark.parametrize(("included", "skipped"), [(True, 0), (False, 3)])
def test_the_default_prompt_goes_first(bert, load, included, skipped):
    encoder = load({PROMPTS: QUERY, POOLING: {"include_prompt": included}})
    assert encoder.embed("a b") == near(states(bert, "query : a b")[skipped:].mean(0))


def test_a_dense_module_follows_the_pooling(bert, load, tmp_path):
    weight, bias = np.eye(4, 16, dtype=np.float32), np.ones(4, np.float32)
    (tmp_path / "2_Dense").mkdir()
    layer = {"linear.weight": weight, "linear.bias": bias}
    safetensors.numpy.save_file(layer, tmp_path / "2_Dense/model.safetensors")
    encoder = load({"modules.json": [{"type": "models.Dense", "path": "2_Dense"}]})
    assert encoder.width == 4
    assert encoder.embed("a") == near(np.tanh(states(bert, "a").mean(0)[:4] + 1))


@pytest.mark.parametrize("threads", [1, 3])
def test_a_text_past_the_encoders_length_is_embedded_in_chunks(bert, load, threads):
    encoder = load({"sentence_bert_config.json": {"max_seq_length": 8}, PROMPTS: QUERY}, threads)
    start, middle, end = (
        unit(states(bert, f"query : {part}").mean(0)) for part in ("a", "b c d e", "f")
    )
    assert encoder.embed("a b c d e f") == near(start + 2 * middle + end)


@pytest.mark.parametrize("tokens", [0, 254, 255, 4000, 8000])
def test_chunks_cover_a_text_once(tokens):
    shares = chunks(range(tokens), 254)
    assert [at for chunk in shares for at in chunk] == [*range(tokens)]
    assert max(map(len, shares)) <= 254
    assert sum(shares.values()) == pytest.approx(1)
    assert len(shares) == 1 or tokens > 254


def test_a_huge_text_costs_no_more_than_the_limit():
    assert sum(map(len, chunks(range(200_000), 254))) <= 1.2 * MOST_TOKENS


def test_a_quoted_passage_is_cut_alike_after_any_opening():
    def passages(ids):
        return [ids[chunk.start : chunk.stop] for chunk in chunks(ids, 254)]

    one, other = (passages([0] * opening + [*range(3000)]) for opening in (10, 90))
    assert one[3:] == other[-len(one[3:]) :]


def test_only_a_plain_encoder_is_known_by_its_graph(load, tmp_path):
    graph = (tmp_path / "onnx/model.onnx").rename(tmp_path / "model.onnx")
    assert load().identity == sha256(graph)
    assert load({POOLING: {"pooling_mode": "cls"}}).identity != sha256(graph)


def test_an_encoder_that_finds_all_texts_alike_is_centred(load, monkeypatch):
    plain = load()
    monkeypatch.setattr(embedder, "NARROW", 0.25)
    centred, mean = load(), np.mean([plain.embed(text) for text in embedder.UNRELATED], axis=0)
    assert centred.embed("a b") == near(plain.embed("a b") - mean)
    assert centred.identity != plain.identity


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({POOLING: {"pooling_mode_weightedmean_tokens": True}}, "pools by weightedmean"),
        ({"modules.json": [{"type": "models.LSTM", "path": "1"}]}, "LSTM module"),
        ({"modules.json": [{"type": "models.Dense", "path": "2"}]}, "no 2/model.safetensors"),
        ({"onnx/model.onnx": "broken"}, "cannot run the embedder"),
    ],
)
def test_what_cannot_be_run_is_refused(load, files, cause):
    with pytest.raises(HabitError, match=cause):
        load(files)


def test_a_folder_without_weights_is_refused(tmp_path):
    for folder in (tmp_path, tmp_path / "missing"):
        with pytest.raises(HabitError, match=r"nor model\.safetensors"):
            OnnxEmbedder(str(folder))


def test_an_encoder_without_a_graph_is_converted_once(bert, load, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    first = OnnxEmbedder(str(bert[1]))
    assert first.embed("a b") == near(states(bert, "a b").mean(0))
    monkeypatch.delattr(subprocess, "run")
    assert OnnxEmbedder(str(bert[1])).identity == first.identity


@pytest.mark.model
@pytest.mark.parametrize("layout", ["{new}\n\n{quoted}", "{quoted}\n\n{new}"])
def test_mails_that_quote_one_thread_are_told_apart(layout):
    quoted = "\n".join(f"> On day {n}, we talked about the order and its terms." for n in range(60))
    embed = OnnxEmbedder(Model().embedder).embed
    refund, login, asked = (
        embed(layout.format(new=new, quoted=quoted))
        for new in (
            "I was charged twice, so please refund one of the two payments.",
            "I cannot log in, and the link to reset my password does not work.",
            "You billed my card two times. I want that money back.",
        )
    )
    assert asked @ refund > asked @ login + 0.01


def test_tuned_weights_change_only_the_copy(load, tmp_path):
    plain, name = load(), "model.embeddings.word_embeddings.weight"
    safetensors.numpy.save_file({name: np.zeros((len(WORDS), 16))}, tmp_path / "tuned")
    tuned = plain.tuned(tmp_path / "tuned")
    assert tuned.embed("a") == near(tuned.embed("b"))
    assert plain.embed("a") != near(plain.embed("b"))
