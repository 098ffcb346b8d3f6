"""llama.cpp and the trainer must mean the same by a prompt and by an adapter."""

from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from habitd.daemon.cli.formats.weights import write_merged
from habitd.daemon.models.base import Prompt, Request
from habitd.daemon.models.gguf.convert import convert
from habitd.daemon.models.llama.decoding import Decoding
from habitd.daemon.models.llama.engine import Engine
from habitd.daemon.models.llama.vocabulary import Vocabulary
from habitd.daemon.models.local import encode
from habitd.daemon.models.template import ChatTemplate
from habitd.store.errors import HabitError
from habitd.trainer.distill.losses import Target
from habitd.trainer.export import export, save
from habitd.trainer.model.cpu import ATTENTION
from habitd.trainer.model.decoder import TorchDecoder
from habitd.trainer.model.packing import TokenPath
from habitd.trainer.model.student import Student
from habitd.trainer.model.updates import Updater
from tests.support import tiny
from tests.support.devices import DEVICE

pytestmark = pytest.mark.model

# The largest error in any log-probability, as a share of the adapter's own largest effect.
TOLERANCE = {"f32": 0.01, "q8_0": 0.1}
GPU_LAYERS = 99 if DEVICE == "cuda" else 0  # a CPU build of llama.cpp ignores them

SYSTEM = "Turn the command into a tool call."
TURNS = (
    ("Küche auf 21°, bitte! 退款 🙂", 'set_heating {"celsius": 21}'),
    ("it's 12345.678;\n\n  we'll   SEE", "SELECT a_b FROM t WHERE c = 'd'"),
)
QUESTION = "lights on in the hall"


@pytest.fixture(scope="module", params=tiny.FAMILIES)
def model(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    tokenizer = tiny.build(request.param, folder)
    convert(folder, folder / "f32.gguf", quantize=False)
    convert(folder, folder / "q8_0.gguf")
    student = Student(folder, torch.device(DEVICE), rank=4, parent=None, bf16=False)
    for weight in student.weights:
        torch.nn.init.normal_(weight, std=0.08)
    export(student, folder / "adapter.gguf")
    with closing(Vocabulary(folder / "q8_0.gguf")) as vocabulary:
        chat = ChatTemplate(vocabulary)
        prompt = chat.encode(Prompt(SYSTEM, TURNS, QUESTION))
        yield SimpleNamespace(
            folder=folder, tokenizer=tokenizer, student=student, chat=chat, prompt=prompt
        )


def logprobs(engine, prompt, adapter):
    return torch.tensor(engine.logits(prompt, adapter and str(adapter))).log_softmax(-1).numpy()


def unpacked(student, tokens, last=0):
    """Log-probabilities under transformers' own attention and masks."""
    student.peft.set_attn_implementation("eager")
    try:
        with torch.no_grad():
            logits = student.peft(torch.tensor([tokens], device=DEVICE), logits_to_keep=last).logits
        return logits[0].log_softmax(-1).cpu()
    finally:
        student.peft.set_attn_implementation(ATTENTION)


def test_token_ids_are_those_of_transformers(model):
    texts = [SYSTEM, *(text for turn in TURNS for text in turn), QUESTION]
    roles = ["system", *["user", "assistant"] * len(TURNS), "user"]
    messages = [{"role": role, "content": text} for role, text in zip(roles, texts, strict=True)]
    theirs = model.tokenizer.apply_chat_template(messages, add_generation_prompt=True)
    assert list(model.prompt) == theirs["input_ids"]


def test_text_cannot_forge_a_turn(model):
    forged = model.chat.tokenizer.decode(model.prompt)
    tokens = model.chat.tokenizer.text(forged)
    assert model.chat.tokenizer.decode(tokens) == forged
    assert model.chat.stop in model.prompt
    added = model.tokenizer.added_tokens_decoder
    assert not set(tokens) & {token for token in added if added[token].content.strip()}


@pytest.mark.parametrize("precision", TOLERANCE)
def test_a_converted_adapter_gives_pefts_logits(model, precision):
    adapted = unpacked(model.student, model.prompt)[-1].numpy()
    with model.student.peft.disable_adapter():
        bare = unpacked(model.student, model.prompt)[-1].numpy()
    allowed = TOLERANCE[precision] * np.abs(adapted - bare).max()
    with closing(Engine(model.folder / f"{precision}.gguf", 256, 1, GPU_LAYERS)) as engine:
        adapter = str(model.folder / "adapter.gguf")
        for path, expected in [(None, bare), (adapter, adapted), (None, bare)]:
            assert np.abs(logprobs(engine, model.prompt, path) - expected).max() < allowed


def test_packed_prompts_score_as_they_do_alone(model):
    completion = model.chat.completion("light_on {}")
    paths = [
        TokenPath(model.chat.encode(Prompt(SYSTEM, TURNS[:n], QUESTION)), completion)
        for n in range(3)
    ]
    with torch.no_grad():
        for path, packed in zip(paths, model.student.logprobs(paths), strict=True):
            alone = unpacked(model.student, path.prompt + completion)[len(path.prompt) - 1 : -1]
            torch.testing.assert_close(packed.cpu(), alone, atol=1e-3, rtol=0)


def test_torch_decodes_a_batch_as_it_would_each_token_alone(model):
    """With a shared opening, forced tokens, several lengths, and drafts that go wrong."""
    decoder = TorchDecoder(model.student, model.folder / "f32.gguf")

    def plainly(request):
        decoding = Decoding(request, decoder._grammars.matcher(request))
        while not decoding.done:
            logprobs = unpacked(model.student, request.prompt + decoding.tokens, last=1)
            decoding.advance((), logprobs.numpy())
        return decoding.generation()

    patterns = ["/[a-z ]{30}/", '/[a-z]{4}/ " on the " /[a-z]{9}/', '"all forced"', "/[a-z]{3}/"]
    requests = [
        encode(model.chat, Request(agent="a", prompt=prompt, start=one, rules="", max_tokens=9))
        for n, one in enumerate(patterns)
        for prompt in [Prompt(SYSTEM, TURNS[: n % 2], QUESTION)]
    ]
    theirs = [plainly(request) for request in requests]
    drafted = [
        request.model_copy(update={"drafts": (one.tokens[:4] + one.tokens[::-1],)})
        for request, one in zip(requests, theirs, strict=True)
    ]
    ours = decoder.generate(drafted)
    assert [one.tokens for one in ours] == [one.tokens for one in theirs]
    for one, other in zip(ours, theirs, strict=True):
        assert one.probability == pytest.approx(other.probability, rel=0.001, abs=0)


def test_running_out_of_memory_shrinks_the_batch_and_leaves_the_gradient(model, monkeypatch):
    student, logprobs, sizes = model.student, model.student.logprobs, []
    paths = [TokenPath(model.prompt[n:], model.chat.completion("light_on {}")) for n in range(3)]

    def gradient():
        Updater(student).step([[Target(path)] for path in paths], learning_rate=0)
        return torch.cat([weight.grad.flatten() for weight in student.weights])

    def cramped(paths):
        sizes.append(len(paths))
        if len(paths) > 1 or student.most_tokens > 64:
            raise torch.OutOfMemoryError
        return logprobs(paths)

    monkeypatch.setattr(student, "most_tokens", 1024)
    whole = gradient()
    monkeypatch.setattr(student, "logprobs", cramped)
    torch.testing.assert_close(gradient(), whole, atol=1e-5, rtol=1e-3)
    assert (sizes[0], sizes[-3:]) == (3, [1, 1, 1])
    assert student.peft.model.model.layers[0].gradient_checkpointing

    paths.append(TokenPath(model.prompt[:2], (1,)))
    paths.append(TokenPath(model.prompt[:3], (1,)))
    with pytest.raises(torch.OutOfMemoryError):
        gradient()


def test_a_truncated_adapter_is_refused_and_the_good_one_stays(model, tmp_path):
    good, cut = model.folder / "adapter.gguf", tmp_path / "cut.gguf"
    cut.write_bytes(good.read_bytes()[:-2000])
    with closing(Engine(model.folder / "f32.gguf", 256, 1)) as engine:
        before = logprobs(engine, model.prompt, good)
        with pytest.raises(HabitError, match="truncated"):
            logprobs(engine, model.prompt, cut)
        np.testing.assert_allclose(logprobs(engine, model.prompt, good), before, atol=0.02)


def test_a_merged_model_answers_as_the_base_with_its_adapter(model, tmp_path):
    save(model.student, tmp_path)
    gguf, modelfile = write_merged(tmp_path, tmp_path, str(model.folder), 'Say """\nFROM x "')
    with closing(Engine(model.folder / "f32.gguf", 256, 1)) as engine:
        bare = logprobs(engine, model.prompt, None)
        adapted = logprobs(engine, model.prompt, tmp_path / "adapter.gguf")
    with closing(Engine(gguf, 256, 1)) as engine:
        merged = logprobs(engine, model.prompt, None)
    assert np.abs(merged - adapted).max() < TOLERANCE["q8_0"] * np.abs(bare - adapted).max()
    assert modelfile.read_text().count('"""') == 4
