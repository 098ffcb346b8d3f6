"""Each peer, as someone would set it up instead of habitd."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from habitd.daemon.memory.recall import nearest, similarity_weights, tally
from habitd.daemon.models import download
from habitd.daemon.models.gguf.families import Family
from habitd.daemon.models.gguf.lora import Lora
from scoreboard.field import Field, Marks, dialogue, side

EXAMPLES = 6


def neighbour(field: Field) -> Marks:
    similarity_QM, recalling, learning = _similarities(field)
    texts = []
    for similarity_M in similarity_QM:
        rows = nearest(similarity_M)
        votes = tally((field.answers[row] for row in rows), similarity_weights(similarity_M[rows]))
        texts.append(max(votes, key=votes.__getitem__))
    return field.marks(texts, recalling, learning)


def logistic(field: Field) -> Marks:
    known_MD, learning = field.embed(field.inputs)
    asked_QD, seconds = field.embed([row["input"] for row in field.test])
    done = side("logistic", known=known_MD, labels=field.answers, asked=asked_QD)
    return field.marks(done["labels"], seconds / len(asked_QD), learning + done["seconds"])


def examples(field: Field) -> Marks:
    similarity_QM, recalling, learning = _similarities(field)
    texts, seconds = _after_examples(field, [nearest(one_M, EXAMPLES) for one_M in similarity_QM])
    return field.marks(texts, recalling + seconds, learning)


def mem0(field: Field) -> Marks:
    pairs = zip(field.inputs, field.answers, strict=True)
    stored = [f'For "{input}" the answer is: {answer}' for input, answer in pairs]
    asked = [row["input"] for row in field.test]
    (stored_MD, learning), (asked_QD, embedding) = field.embed(stored), field.embed(asked)
    vectors = dict(zip([*stored, *asked], [*stored_MD, *asked_QD], strict=True))
    done = side("mem0", stored=stored, asked=asked, vectors=vectors, most=EXAMPLES)
    # Listed after the instructions, as mem0's own examples have them, they get answers in prose.
    texts, seconds = _after_examples(field, done["found"])
    recalling = (embedding + done["searching"]) / len(asked)
    return field.marks(texts, recalling + seconds, learning + done["adding"])


def trl(field: Field, minutes: float) -> Marks:
    """Its prompt has the instructions alone: a schema would cost it most of its passes."""
    settings, system = field.settings, field.spec.instructions
    base = download.weights(settings.model.base)
    turns = [dialogue(system, *pair) for pair in zip(field.inputs, field.answers, strict=True)]
    with tempfile.TemporaryDirectory() as name:
        done = side(
            "trl",
            base=str(base),
            rows=[{"prompt": one[:-1], "completion": one[-1:]} for one in turns],
            recipe=settings.train.model_dump() | {"minutes": minutes},
            threads=settings.model.cores,
            out=name,
        )
        adapter = Path(name, "adapter.gguf")
        Lora.read(Path(name)).write_gguf(Family.of(base), adapter)
        texts, seconds = field.chat([dialogue(system, row["input"]) for row in field.test], adapter)
    return field.marks(texts, seconds, done["seconds"]) | {"passes": done["passes"]}


def _similarities(field: Field) -> tuple[np.ndarray, float, float]:
    """With the seconds that a task's embedding took, and those of all the examples'."""
    known_MD, learning = field.embed(field.inputs)
    asked_QD, seconds = field.embed([row["input"] for row in field.test])
    return asked_QD @ known_MD.T, seconds / len(asked_QD), learning


def _after_examples(field: Field, found: Sequence[Sequence[int]]) -> tuple[list[str], float]:
    """The training rows that were found for each task are chat turns, the best last."""
    dialogues = []
    for row, shown in zip(field.test, found, strict=True):
        turns = [text for n in shown[::-1] for text in (field.inputs[n], field.answers[n])]
        dialogues.append(dialogue(field.system, *turns, row["input"]))
    return field.chat(dialogues)
