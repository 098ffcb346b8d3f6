"""torch's view of the card is pretended."""

import warnings

import pytest
import torch
from structlog.testing import capture_logs

from habitd.daemon.models import card
from habitd.daemon.models.card import GB
from habitd.store.errors import HabitError
from habitd.trainer.model import device

OLD_DRIVER = (
    "CUDA initialization: The NVIDIA driver on your system is too old (found version 12040)"
)
NO_KERNEL = "CUDA error: no kernel image is available for execution on the device"


@pytest.fixture
def caps(monkeypatch):
    """A working card, with 6 of its 8 GB free. Returns the shares that torch is capped at."""
    caps, ones = [], torch.ones
    monkeypatch.setattr(card, "nvidia_cards", lambda: [card.Card("GTX 1080", 6.1, 8 * GB, "550")])
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    monkeypatch.setattr(torch.mps, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda: (6 * GB, 8 * GB))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda: 0)
    monkeypatch.setattr(torch.cuda, "set_per_process_memory_fraction", caps.append)
    monkeypatch.setattr(torch, "ones", lambda *shape, device: ones(*shape))
    return caps


def old_driver(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: warnings.warn(OLD_DRIVER, stacklevel=1))
    return OLD_DRIVER


def old_card(monkeypatch):
    def fail(*_, **__):
        raise torch.AcceleratorError(f"{NO_KERNEL}\nCompile with TORCH_USE_CUDA_DSA")

    monkeypatch.setattr(torch, "ones", fail)
    return NO_KERNEL


@pytest.mark.parametrize("fault", [old_driver, old_card])
def test_a_card_that_torch_cannot_use_is_passed_over_aloud(caps, monkeypatch, fault):
    cause = fault(monkeypatch)
    with capture_logs() as logs:
        chosen = device.claim("auto", lambda _: GB)
    assert chosen.device.type == "cpu"
    assert chosen.fallback.endswith(f"(GTX 1080, capability 6.1, driver 550): {cause}")
    assert [one["cause"] for one in logs] == [chosen.fallback]
    with pytest.raises(HabitError, match=cause[:40]):
        device.choose("cuda")


def test_a_full_card_is_passed_over_with_both_sizes(caps):
    assert "6.4 GB free, and training needs 7.5" in device.choose("auto", lambda _: 7 * GB).fallback
    assert device.choose("cuda", lambda _: 7 * GB) == device.Chosen(torch.device("cuda"))


def test_the_trainer_leaves_serving_some_of_the_card(caps):
    assert device.claim("auto", lambda _: 4 * GB) == device.Chosen(torch.device("cuda"))
    assert caps == [5.5 / 8]


def test_without_a_gpu_the_cpu_is_no_fallback(caps, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(card, "has_driver", lambda: False)
    assert device.choose("auto") == device.Chosen(torch.device("cpu"))
    for absent in ("cuda", "mps"):
        with pytest.raises(HabitError, match=absent):
            device.choose(absent)
