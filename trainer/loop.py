"""Warm up on verified answers, then distil on-policy with those answers as the anchor.

OPD-Evolver distils from the frozen base from the first step. At this size that teacher makes
little of its hindsight, so here the teacher is the warmed-up student itself.
"""

import random
import time
from collections.abc import Callable, Sequence
from pathlib import Path as Folder

import torch
from pydantic import JsonValue

from habitd.daemon.agent.job import Job, Progress
from habitd.daemon.agent.prompt import Prompter
from habitd.trainer.curriculum import Curriculum
from habitd.trainer.losses import cross_entropy, forward_kl
from habitd.trainer.packing import Path
from habitd.trainer.rollouts import Mistake, Rollouts
from habitd.trainer.student import Student

DRILLS_PER_STEP = 2
REFRESH_EVERY = 4  # steps between copies of the student to the sampler
FEWEST_STEPS = 40  # a handful of examples needs more passes than a thousand do


def train(
    job: Job,
    student: Student,
    prompter: Prompter,
    folder: Folder,
    seconds: float,
    report: Callable[[Progress], None],
    clock: Callable[[], float] = time.monotonic,
) -> dict[str, JsonValue]:
    recipe, rng = job.recipe, random.Random(job.recipe.seed)
    curriculum = Curriculum(job.examples, prompter, rng)
    rollouts = Rollouts(job, prompter, folder, rng)
    optimizer = torch.optim.AdamW(student.weights, betas=(0.9, 0.99), weight_decay=0, fused=True)
    start, done, steps, distilling_steps, losses = clock(), 0.0, 0, 0, list[float]()

    while done < 1:
        drills = [curriculum.next() for _ in range(DRILLS_PER_STEP)]
        mistakes: list[Mistake] = []
        if distilling := done >= 1 - recipe.distill_share:
            if distilling_steps % REFRESH_EVERY == 0:
                rollouts.refresh(student)
            mistakes = [m for drill in drills if (m := rollouts.mistake(student, drill))]
            distilling_steps += 1

        loss = objective(student, [p for drill in drills for p in drill.paths(prompter)], mistakes)
        torch.autograd.backward(loss)
        torch.nn.utils.clip_grad_norm_(student.weights, 1.0)
        steps += 1
        optimizer.param_groups[0]["lr"] = recipe.learning_rate * pace(steps, done)
        optimizer.step()
        optimizer.zero_grad()

        losses.append(loss.item())
        learnt = min(curriculum.passes / recipe.passes, steps / FEWEST_STEPS)
        done = max((clock() - start) / seconds, learnt)
        report(Progress(stage="distilling" if distilling else "warming up", done=min(done, 1)))

    return {
        "steps": steps,
        "examples": curriculum.covered,
        "passes": round(curriculum.passes, 2),
        "loss": round(sum(losses[-10:]) / len(losses[-10:]), 4),
        **rollouts.counts,
    }


def objective(
    student: Student, anchors: Sequence[Path], mistakes: Sequence[Mistake]
) -> torch.Tensor:
    """The mean over tokens of cross-entropy on verified answers and forward KL on mistakes."""
    scored = student.logprobs([*anchors, *(mistake.path for mistake in mistakes)])
    terms = [
        cross_entropy(logprobs_AV, torch.tensor(path.completion, device=student.device))
        for path, logprobs_AV in zip(anchors, scored, strict=False)
    ] + [
        forward_kl(mistake.advice, logprobs_AV)
        for mistake, logprobs_AV in zip(mistakes, scored[len(anchors) :], strict=True)
    ]
    return torch.cat(terms).mean()


def pace(step: int, done: float) -> float:
    """The share of the learning rate to use: a short rise, a plateau, and a fall to nothing."""
    return min(step / 4, 1.0, (1 - done) / 0.6)
