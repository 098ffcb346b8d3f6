"""A GPU's way of sampling, in torch, which a CPU can run too."""

import random
import time

import pytest
import torch

from habitd.daemon.cli.jobs import describe_cycle
from habitd.daemon.config.agent import AgentSpec
from habitd.daemon.config.job import Example, TrainConfig, TrainingJob
from habitd.daemon.learning.results import CycleResult
from habitd.daemon.models.base import Prompt, Request, final
from habitd.daemon.models.gguf.convert import convert
from habitd.daemon.models.local import encode
from habitd.store.experience import Memory
from habitd.store.outputs import Text
from habitd.trainer.model.device import Chosen
from habitd.trainer.model.sampler import Sampler
from habitd.trainer.run import load, run
from tests.support import tiny
from tests.support.devices import DEVICE

pytestmark = pytest.mark.model

ASKED = Request(agent="a", prompt=Prompt("", (), "Go"), start="/[a-z]{4}/", rules="", max_tokens=12)


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    tiny.build("gemma3_text", base := tmp_path_factory.mktemp("base"))  # the smallest vocabulary
    convert(base, base / "f32.gguf", quantize=False)
    return TrainingJob(
        agent="a",
        spec=AgentSpec(),
        recipe=TrainConfig(device=DEVICE, bf16=False, minutes=0.005),
        base=base,
        gguf=base / "f32.gguf",
        parent=None,
        examples=(Example(memory=Memory(1, "1", "hello", Text("hi"))),),
        threads=torch.get_num_threads(),
    )


def retrain(student):
    for weight in student.weights:
        torch.nn.init.normal_(weight, std=0.08)


async def test_both_ways_sample_as_of_the_last_refresh_and_judge_by_the_base(job, tmp_path):
    student, prompter = load(job)
    retrain(student)
    ways = [Sampler(job, student, tmp_path, random.Random(0), in_torch=on) for on in (False, True)]
    requests = [encode(prompter.template, ASKED)] * 3
    for _ in range(2):
        for sampler in ways:
            sampler.refresh()
        retrain(student)
        theirs, ours = ([one.tokens for one in sampler.sample(requests)] for sampler in ways)
        assert ours == theirs and len(set(ours)) == 3

    theirs, ours = [await final(one.base_policy(prompter.template).generate(ASKED)) for one in ways]
    assert ours.text == theirs.text
    assert all(weight.requires_grad for weight in student.weights)


def test_running_out_of_memory_shrinks_the_batch_and_leaves_the_samples(job, tmp_path, monkeypatch):
    student, prompter = load(job)
    logits, requests = student.logits, [encode(prompter.template, ASKED)] * 8

    def sample():
        sampler = Sampler(job, student, tmp_path, random.Random(0), in_torch=True)
        return [one.tokens for one in sampler.sample(requests)]

    def cramped(tokens_T, positions_S, sees_TS, predictors_A, cache):
        if len(predictors_A) > 7:
            raise torch.OutOfMemoryError
        return logits(tokens_T, positions_S, sees_TS, predictors_A, cache)

    student.most_tokens, whole = 128, sample()
    monkeypatch.setattr(student, "logits", cramped)
    assert sample() == whole
    assert student.most_tokens == 64


def test_a_cycle_says_why_it_fell_back_to_the_cpu(job, tmp_path, monkeypatch):
    fell_back = Chosen(torch.device("cpu"), "the GPU is full")
    monkeypatch.setattr("habitd.trainer.run.claim", lambda *_: fell_back)
    start = time.monotonic()
    report = run(job, tmp_path, lambda: time.monotonic() - start, lambda _: None)
    lines = describe_cycle(CycleResult(adapter="v1", reason="", training=report))
    assert "  It was trained on the CPU, as the GPU is full." in lines
