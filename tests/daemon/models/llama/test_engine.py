"""Every way of saving time gives the answer of plain greedy decoding."""

import shutil
from contextlib import closing

import numpy as np
import pytest
import torch

from habitd.daemon.models.base import BATCH, Prompt, Request
from habitd.daemon.models.llama import prefixes
from habitd.daemon.models.llama.engine import Engine, llama
from habitd.daemon.models.local import encode
from habitd.store.errors import HabitError
from habitd.trainer.export import export
from habitd.trainer.model.student import Student

pytestmark = pytest.mark.model

NEAR_TIE = 0.02  # logits
ANYTHING = r"start: /(.|\n)+/"


@pytest.fixture(scope="module")
def adapters(gguf):
    student = Student(gguf.parent, torch.device("cpu"), rank=4, parent=None, bf16=False)
    torch.manual_seed(0)
    for name in "xy":
        for weight in student.weights:
            torch.nn.init.normal_(weight, std=0.1)
        export(student, gguf.with_name(name))
    return [str(gguf.with_name(name)) for name in "xy"]


@pytest.fixture
def engine(gguf):
    with closing(Engine(gguf, 256, 1)) as engine:
        yield engine


@pytest.fixture
def ask(template):
    def ask(input, agent="a", **fields):
        prompt = Prompt("Go on with the story, as you please.", (), input)
        request = Request(agent=agent, prompt=prompt, start="", rules="", max_tokens=11)
        return encode(template, request).model_copy(update={"grammar": ANYTHING} | fields)

    return ask


@pytest.fixture
def assert_greedy(gguf, template):
    """Each token against logits from a whole new reading, in an engine of its own."""

    def assert_greedy(request, generation):
        assert len(generation.tokens) > 8
        with closing(Engine(gguf, 256, 1)) as plain:
            for n, token in enumerate(generation.tokens):
                logits = plain.logits(request.prompt + generation.tokens[:n], request.adapter)
                # The grammar rules out control tokens and broken UTF-8.
                for better in np.flatnonzero(logits > logits[token] + NEAR_TIE).tolist():
                    text = template.tokenizer.decode([*generation.tokens[:n], better])
                    assert "\ufffd" in text or template.tokenizer.spelling(better).startswith("<")

    return assert_greedy


@pytest.fixture
def passes(monkeypatch):
    """The number of tokens in each pass through the model."""
    sizes, decode = [], llama.llama_decode

    def counting(context, batch):
        sizes.append(batch.n_tokens)
        return decode(context, batch)

    monkeypatch.setattr(llama, "llama_decode", counting)
    return sizes


@pytest.mark.parametrize("seed", [None, 7])
def test_drafts_save_steps_and_never_change_the_answer(engine, ask, assert_greedy, passes, seed):
    # Among 49,000 nearly equal tokens, rounding alone could move a sample to its neighbour.
    grammar = ANYTHING if seed is None else "start: /[a-d]{12,}/"
    request = ask("Once upon a time", seed=seed, grammar=grammar)
    [plain] = engine.generate([request])
    right, steps = plain.tokens, []
    for draft in (right, (*right[:5], 99, 98, *right[7:]), (97, 96, 95, 94)):
        passes.clear()
        [drafted] = engine.generate([request.model_copy(update={"drafts": (draft,)})])
        assert drafted.tokens == right
        assert drafted.probability == pytest.approx(plain.probability, rel=0.1)
        steps.append(len(passes))
    assert steps[0] == 1 < steps[1] < steps[2] == len(right)
    if seed is None:
        assert_greedy(request, plain)


def test_a_batch_gives_each_its_own_answer(engine, ask, assert_greedy, adapters, passes):
    inputs = ["same", "same", *(f"story {n} " * n for n in range(1, BATCH))]
    requests = [ask(input, adapter=adapters[0]) for input in inputs] + [ask("same")]
    generations = engine.generate(requests)
    assert len(passes) < sum(len(one.tokens) for one in generations) / 2
    for pair in zip(requests, generations, strict=True):
        assert_greedy(*pair)


def test_prefixes_are_kept_for_each_agent_and_adapter_alone(
    engine, ask, assert_greedy, adapters, passes
):
    owners = [("a", None), ("a", adapters[0]), ("a", adapters[1]), ("b", adapters[1])]
    for input, cached in (("The first", False), ("A second", True)):
        for agent, adapter in owners:
            request = ask(input, agent, adapter=adapter)
            passes.clear()
            [generation] = engine.generate([request])
            read = [request.fixed] * (not cached) + [len(request.prompt) - request.fixed]
            assert passes[: len(read)] == read
            assert_greedy(request, generation)


def test_more_agents_than_cached_prefixes_take_turns(engine, ask, adapters):
    requests = [ask("Hello", f"a{n}", adapter=adapters[n % 2]) for n in range(2 * prefixes.KEPT)]
    answers = [generation.tokens for generation in engine.generate(requests * 2)]
    assert answers == answers[:2] * 2 * prefixes.KEPT
    assert answers[0] != answers[1]


def test_no_cache_outlives_its_adapters_file(engine, ask, assert_greedy, adapters, tmp_path):
    request = ask("Hello", adapter=str(tmp_path / "adapter"))
    for adapter in adapters:
        shutil.copy(adapter, request.adapter)
        assert_greedy(request, *engine.generate([request]))


def test_a_prepared_adapter_reads_only_the_task(engine, ask, assert_greedy, adapters, passes):
    request = ask("Hello", adapter=adapters[0])
    while not engine.prepare(request, most=4):
        engine.generate([ask("A live task, meanwhile")])
    passes.clear()
    [generation] = engine.generate([request])
    assert passes[0] == len(request.prompt) - request.fixed
    assert_greedy(request, generation)


def test_a_model_that_cannot_rewind_gets_no_guesses(engine, ask, assert_greedy, passes):
    engine._context.rewinds = False
    for input in ("One", "Another"):
        request = ask(input, drafts=((1, 2, 3, 4, 5),))
        passes.clear()
        [generation] = engine.generate([request])
        assert set(passes[passes.index(len(request.prompt) - request.fixed) + 1 :]) == {1}
        assert_greedy(request, generation)


def test_a_prompt_past_the_context_is_an_error_and_the_next_is_served(engine, ask, assert_greedy):
    with pytest.raises(HabitError, match="do not fit"):
        engine.generate([ask("word " * 2000)])
    assert_greedy(ask("Hello"), *engine.generate([ask("Hello")]))


def test_a_reference_gets_the_probability_with_which_it_is_sampled(engine, ask):
    samples = engine.generate(
        [ask("Tell it.", grammar="start: /[ a-z]{6}/", seed=n) for n in (1, 2)]
    )
    greedy = ask("Tell it.", grammar="start: /[ a-z]{6}/")
    [plain] = engine.generate([greedy])
    references = [*(one.tokens for one in samples), plain.tokens, plain.tokens[:1] * 9]
    *scored, excluded = engine.generate(
        [greedy.model_copy(update={"reference": one}) for one in references]
    )
    assert len({*references}) == 4
    assert {one.tokens for one in (*scored, excluded)} == {plain.tokens}
    assert [one.log_likelihood for one in scored] == pytest.approx(
        [np.log(one.probability) for one in (*samples, plain)], abs=0.1
    )
    assert (plain.log_likelihood, excluded.log_likelihood) == (None, None)
