"""A BERT at toy size with random weights, which learns the toy job here in seconds."""

import asyncio
import string
from contextlib import asynccontextmanager
from dataclasses import replace
from itertools import product

import torch
import transformers
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

from habitd.daemon.config.job import EncoderJob
from habitd.trainer.encoder.run import run_encoder
from tests.support.devices import DEVICE

ROOMS = ("hall", "attic", "cellar", "kitchen", "garden", "office", "porch")
OPENINGS = ("please", "now", "hey", "quick", "go", "just")
SPEAKERS = {
    "type": "object",
    "properties": {"room": {"type": "string"}, "level": {"type": "integer"}},
}
LAMPS = {"type": "object", "properties": {"room": {"type": "string"}, "on": {"type": "boolean"}}}
TOOLS = [{"name": "volume", "parameters": SPEAKERS}, {"name": "lamp", "parameters": LAMPS}]


def call(name, **arguments):
    return {"name": name, "arguments": arguments}


CALLS = {
    text: answer
    for n, (opening, room) in enumerate(product(OPENINGS, ROOMS))
    for text, answer in (
        (f"{opening} play {n + 10} in {room}", call("volume", room=room, level=n + 10)),
        (f"{opening} brighten {room}", call("lamp", room=room, on=True)),
        (f"{opening} darken {room}", call("lamp", room=room, on=False)),
    )
}
LABELS = {text: answer["name"] for text, answer in CALLS.items()}


def build(folder):
    """Its vocabulary has the job's words, and spells any other."""
    words = [*ROOMS, *OPENINGS, "play", "in", "brighten", "darken", "volume", "lamp"]
    letters = string.ascii_lowercase + string.digits
    pieces = [
        "[PAD]",
        "[UNK]",
        "[CLS]",
        "[SEP]",
        *letters,
        *(f"##{one}" for one in letters),
        *words,
    ]
    vocabulary = {piece: id for id, piece in enumerate(dict.fromkeys(pieces))}
    tokenizer = Tokenizer(models.WordPiece(vocabulary, unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    shape = {"num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 64}
    config = transformers.BertConfig(vocab_size=len(vocabulary), hidden_size=48, **shape)
    torch.manual_seed(0)
    transformers.BertModel(config).save_pretrained(folder)
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def attach(models, folder):
    """Makes the scripted models train real encoders, in this process and to their last step."""
    base, load, train_adapter, models.encoder_jobs = build(folder), models.load, models.trainer, []

    @asynccontextmanager
    async def load_with_encoder(config):
        async with load(config) as runtime:
            yield replace(runtime, encoder_base=lambda texts, tags: base)

    async def trainer(job, folder, *rest):
        if not isinstance(job, EncoderJob):
            return await train_adapter(job, folder, *rest)
        models.encoder_jobs.append(job)
        job = job.model_copy(update={"threads": 1, "bf16": False, "device": DEVICE})
        return await asyncio.to_thread(run_encoder, job, folder, lambda: 0, lambda _: None)

    models.load, models.trainer = load_with_encoder, trainer
