"""Serving, background work and training on one card, which is pretended."""

import ctypes
import os
from functools import partial
from pathlib import Path

import llama_cpp as llama
import pytest
from structlog.testing import capture_logs

from habitd.daemon.config.schema import Config
from habitd.daemon.models import download, runtime
from habitd.daemon.models.base import Prompt, Request, final
from habitd.daemon.models.card import ACTIVATIONS, GB, TORCH_CONTEXT, Footprint
from habitd.daemon.models.llama.placement import ModelSize, VideoMemory, layers_that_fit
from habitd.daemon.models.llama.supervisor import Supervisor
from habitd.daemon.models.llama.vocabulary import load_model
from habitd.store.errors import HabitError
from tests.support import card as pretended

REQUEST = Request(agent="a", prompt=Prompt("", (), "Hi"), start="/[a-z]/", rules="", max_tokens=2)
TRAINER = ACTIVATIONS + TORCH_CONTEXT  # of the pretended model, which has no tensors


@pytest.mark.parametrize(
    ("free", "total", "trains", "layers"),
    [
        (24, 24, True, 32),
        (13, 13, True, 16),
        (12.25, 13, True, 10),  # torch's own context counts
        (8, 8, True, 32),  # the trainer cannot be on this card
        (4, 13, True, 0),  # the trainer has loaded, and its activations are still to come
        (3, 13, False, 16),
    ],
)
def test_serving_takes_what_the_trainer_leaves(free, total, trains, layers):
    size = ModelSize(32, 4 * GB, {"token_embd.weight": (31 * GB // 8,)})  # so 10 GB to train
    trainer = Footprint(rank=8, qlora=False, bf16=True) if trains else None
    assert layers_that_fit(VideoMemory(int(free * GB), total * GB), size, trainer) == layers


@pytest.mark.model
def test_a_models_size_includes_its_cache(gguf, tmp_path):
    short, long = ModelSize.of(gguf, 1000), ModelSize.of(gguf, 2000)
    assert short.layers == 3
    assert long.bytes - short.bytes == 1000 * 2 * (2 * 2 * 32) * 2  # layers, K and V, in f16
    trainer = Footprint(rank=8, qlora=True, bf16=True)
    planned, real = (trainer.bytes(one) for one in (short.shapes, download.shapes(gguf.parent)))
    assert planned == pytest.approx(real, abs=100)  # the GGUF has rope's divisors too

    (cut := tmp_path / "cut.gguf").write_bytes(gguf.read_bytes()[:5000])
    with pytest.raises(HabitError, match="not a complete GGUF"):
        ModelSize.of(cut, 1000)


@pytest.mark.model
@pytest.mark.parametrize("asked", [{}, {"vocabulary_only": True}, {"gpu_layers": 1}])
def test_no_card_is_opened_without_a_layer_for_it(gguf, monkeypatch, asked):
    load, devices = llama.llama_model_load_from_file, []

    def spy(path, settings):
        devices.append(settings.devices)
        return load(path, settings)

    monkeypatch.setattr(llama, "llama_model_load_from_file", spy)
    llama.llama_model_free(load_model(gguf, **asked))
    if "gpu_layers" in asked:
        assert devices == [None]  # which to llama.cpp means all of them
    else:
        assert devices[0] and not ctypes.c_void_p.from_address(devices[0]).value


@pytest.fixture
def card(tmp_path, monkeypatch):
    (folder := tmp_path / "card").mkdir()
    monkeypatch.setenv("PRETENDED_CARD", str(folder))
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[4]), prepend=os.pathsep)
    monkeypatch.setattr(runtime, "Supervisor", partial(Supervisor, module="tests.support.card"))
    monkeypatch.setattr(runtime, "OnnxEmbedder", lambda *_: None)
    monkeypatch.setattr("habitd.daemon.models.card.torch_is_for_cpu", lambda: False)
    monkeypatch.setattr("habitd.daemon.models.card.nvidia_cards", tuple)
    return folder


def loaded(gguf, **model):
    return runtime.load(Config.model_validate({"model": {"gguf": gguf, "threads": 1, **model}}))


async def layers(policy):
    await final(policy.generate(REQUEST))
    return getattr(policy, "policy", policy).model.placement.layers


@pytest.mark.model
async def test_the_background_worker_and_the_trainer_take_turns(gguf, card):
    (card / "total").write_text(str(13 * GB // 2))
    async with loaded(gguf) as models:
        assert (await layers(models.policy), await layers(models.background)) == (3, 2)
        assert pretended.free(card) < TRAINER
        async with models.training():
            assert pretended.free(card) >= TRAINER
            (trainer := card / str(os.getpid())).write_text(str(GB))  # it has begun to load

            with capture_logs() as logs:
                assert await layers(models.background) == 0
            assert [one["event"] for one in logs] == ["background work uses the CPU"]
            live = models.policy.policy.model
            assert pretended.held(card).keys() == {os.getpid(), live.process.pid}

            live.process.kill()
            await live.process.wait()
            assert await layers(models.policy) == 3
            assert pretended.free(card) >= TRAINER - GB
            trainer.unlink()
        assert await layers(models.background) == 2  # for the gate


@pytest.mark.model
async def test_layers_that_were_asked_for_are_halved_aloud_and_yield_to_the_trainer(gguf, card):
    (card / "total").write_text(str(3 * GB))
    async with loaded(gguf, gpu_layers=3) as models:
        with capture_logs() as logs:
            assert await layers(models.background) == 1
        assert [one["cause"] for one in logs] == ["3 layers failed to load on the card"]
        async with models.training():
            assert await layers(models.background) == 0
            assert not pretended.held(card)


@pytest.mark.model
async def test_without_a_card_training_costs_the_background_worker_no_restart(gguf, card):
    async with loaded(gguf, gpu_layers=0) as models:
        await layers(models.background)
        process = models.background.model.process
        async with models.training():
            await layers(models.background)
        assert models.background.model.process is process
