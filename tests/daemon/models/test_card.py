import os

import pytest

from habitd.daemon.models import card

SHAPES = {"model.embed_tokens.weight": (10**6, 1000), "up.weight": (10**6, 1000), "norm": (1000,)}


@pytest.fixture
def nvidia_smi(tmp_path, monkeypatch):
    def install(script):
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{script}")
        (tmp_path / "nvidia-smi").chmod(0o755)
        card.nvidia_cards.cache_clear()

    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    yield install
    card.nvidia_cards.cache_clear()


def test_a_card_without_bf16_is_planned_in_float32(nvidia_smi):
    def planned():
        return card.planned(1, qlora=False, bf16=True).bytes(SHAPES)

    nvidia_smi("echo 'NVIDIA GeForce RTX 3060, 8.6, 12288, 580.65.06'")
    assert card.nvidia_cards()[0].total == 12 * card.GB
    ampere = planned()
    nvidia_smi("echo 'Tesla T4, 7.5, 15360, 580.65.06'")
    assert planned() == pytest.approx(2 * ampere, rel=0.01)


@pytest.mark.parametrize("script", ["exit 9", "echo 'NVIDIA GB10, 12.1, [N/A], 580.95'"])
def test_a_failing_nvidia_smi_names_no_card(nvidia_smi, script):
    nvidia_smi(script)
    assert card.nvidia_cards() == ()


def test_qlora_leaves_embeddings_whole_and_the_rank_counts():
    def gigabytes(rank):
        size = card.Footprint(rank=rank, qlora=True, bf16=True).bytes(SHAPES)
        return (size - card.ACTIVATIONS) / 1e9

    assert gigabytes(1) == pytest.approx(2 + 0.52 + 0.02, abs=0.001)
    assert gigabytes(101) - gigabytes(1) == pytest.approx(2, abs=0.01)
