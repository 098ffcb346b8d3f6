"""Each baseline, as someone would set it up instead of habitd."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from baselines.workload import Results, Workload, dialogue, run_script
from habitd.daemon.memory.recall import nearest, similarity_weights, tally
from habitd.daemon.models import download
from habitd.daemon.models.gguf.families import Family
from habitd.daemon.models.gguf.lora import Lora

EXAMPLES = 6


def neighbour(workload: Workload) -> Results:
    similarity_QM, recalling, learning = _similarities(workload)
    texts = []
    for similarity_M in similarity_QM:
        rows = nearest(similarity_M)
        votes = tally(
            (workload.answers[row] for row in rows), similarity_weights(similarity_M[rows])
        )
        texts.append(max(votes, key=votes.__getitem__))
    return workload.grade(texts, recalling, learning)


def logistic(workload: Workload) -> Results:
    known_MD, learning = workload.embed(workload.inputs)
    asked_QD, seconds = workload.embed([row["input"] for row in workload.test])
    done = run_script("logistic", known=known_MD, labels=workload.answers, asked=asked_QD)
    return workload.grade(done["labels"], seconds / len(asked_QD), learning + done["seconds"])


def examples(workload: Workload) -> Results:
    similarity_QM, recalling, learning = _similarities(workload)
    texts, seconds = _after_examples(
        workload, [nearest(one_M, EXAMPLES) for one_M in similarity_QM]
    )
    return workload.grade(texts, recalling + seconds, learning)


def mem0(workload: Workload) -> Results:
    pairs = zip(workload.inputs, workload.answers, strict=True)
    stored = [f'For "{input}" the answer is: {answer}' for input, answer in pairs]
    asked = [row["input"] for row in workload.test]
    (stored_MD, learning), (asked_QD, embedding) = workload.embed(stored), workload.embed(asked)
    vectors = dict(zip([*stored, *asked], [*stored_MD, *asked_QD], strict=True))
    done = run_script("mem0", stored=stored, asked=asked, vectors=vectors, most=EXAMPLES)
    # Listed after the instructions, as mem0's own examples have them, they get answers in prose.
    texts, seconds = _after_examples(workload, done["found"])
    recalling = (embedding + done["searching"]) / len(asked)
    return workload.grade(texts, recalling + seconds, learning + done["adding"])


def trl(workload: Workload, minutes: float) -> Results:
    """Supervised LoRA. The prompt has no schema, which would cost TRL most of its passes."""
    settings, system = workload.settings, workload.spec.instructions
    base = download.weights(settings.model.base)
    turns = [
        dialogue(system, *pair) for pair in zip(workload.inputs, workload.answers, strict=True)
    ]
    with tempfile.TemporaryDirectory() as name:
        done = run_script(
            "trl",
            base=str(base),
            rows=[{"prompt": one[:-1], "completion": one[-1:]} for one in turns],
            recipe=settings.train.model_dump() | {"minutes": minutes},
            threads=settings.model.cores,
            out=name,
        )
        adapter = Path(name, "adapter.gguf")
        Lora.read(Path(name)).write_gguf(Family.of(base), adapter)
        texts, seconds = workload.chat(
            [dialogue(system, row["input"]) for row in workload.test], adapter
        )
    return workload.grade(texts, seconds, done["seconds"]) | {"passes": done["passes"]}


def _similarities(workload: Workload) -> tuple[np.ndarray, float, float]:
    """Each task's similarity to each example, and the seconds to embed a task and all examples."""
    known_MD, learning = workload.embed(workload.inputs)
    asked_QD, seconds = workload.embed([row["input"] for row in workload.test])
    return asked_QD @ known_MD.T, seconds / len(asked_QD), learning


def _after_examples(workload: Workload, found: Sequence[Sequence[int]]) -> tuple[list[str], float]:
    """The training rows that were found for each task are chat turns, the best last."""
    dialogues = []
    for row, shown in zip(workload.test, found, strict=True):
        turns = [text for n in shown[::-1] for text in (workload.inputs[n], workload.answers[n])]
        dialogues.append(dialogue(workload.system, *turns, row["input"]))
    return workload.chat(dialogues)
