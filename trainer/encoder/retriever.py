"""Tuning the embedder, so that tasks with the same label or tool lie close together."""

import random
from collections.abc import Callable, Iterator, Sequence

import torch
from torch.nn.functional import cross_entropy, normalize

from habitd.daemon.text import unslug
from habitd.trainer.encoder.encoder import Encoder

PASSES, BATCH = 5, 32
LEARNING_RATE, CENTRES_RATE = 1.5e-4, 1e-3
TEMPERATURE, SMOOTHING = 0.07, 0.1
LONGEST = 64  # tokens of a text that are trained on
SEEDS = 4  # texts whose mean is a class's first centre


def tune(
    encoder: Encoder,
    examples: Sequence[tuple[str, str]],
    rng: random.Random,
    elapsed: Callable[[], float],
    report: Callable[[float], None],
) -> float:
    """Pulls each text to a learnt centre of its class. Returns the passes.

    `elapsed` is the share of its time that is gone. A class's name is one more of its texts.
    """
    classes = {name: n for n, name in enumerate(sorted({name for _, name in examples}))}
    named = [*((unslug(name), name) for name in classes), *examples]
    texts = [encoder.tokens(text)[:LONGEST] for text, _ in named]
    labels = [classes[name] for _, name in named]
    centres_CD = torch.nn.Parameter(_centres(encoder, texts, labels))
    groups = [{"params": weights} for weights in (encoder.weights, [centres_CD])]
    optimizer = torch.optim.AdamW(groups, fused=True)

    seen = 0
    for step, batch in enumerate(_batches(texts, rng), 1):
        if (done := max(elapsed(), seen / len(texts) / PASSES)) >= 1:
            break
        report(done)
        for group, rate in zip(optimizer.param_groups, (LEARNING_RATE, CENTRES_RATE), strict=True):
            group["lr"] = rate * min(step / 16, 1 - done)
        logits_BC = encoder.embed([texts[n] for n in batch]) @ normalize(centres_CD).T / TEMPERATURE
        labels_B = torch.tensor([labels[n] for n in batch], device=logits_BC.device)
        optimizer.zero_grad()
        torch.autograd.backward(cross_entropy(logits_BC, labels_B, label_smoothing=SMOOTHING))
        optimizer.step()
        seen += len(batch)
    return seen / len(texts)


def _centres(encoder: Encoder, texts: Sequence[list[int]], labels: Sequence[int]) -> torch.Tensor:
    members: dict[int, list[list[int]]] = {}
    for text, label in zip(texts, labels, strict=True):
        members.setdefault(label, []).append(text)
    with torch.no_grad():
        sums = [encoder.embed(members[label][:SEEDS]).sum(dim=0) for label in sorted(members)]
    return normalize(torch.stack(sums))


def _batches(texts: Sequence[list[int]], rng: random.Random) -> Iterator[list[int]]:
    """Endless batches of indices, each of texts of about one length, so that little is padded."""
    while True:
        order = sorted(range(len(texts)), key=lambda n: len(texts[n]) * rng.uniform(0.85, 1.15))
        batches = [order[start : start + BATCH] for start in range(0, len(order), BATCH)]
        yield from rng.sample(batches, len(batches))
