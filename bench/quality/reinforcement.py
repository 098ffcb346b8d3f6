"""Designs of GRPO, self-navigating and self-attributing, each from the same warm adapter."""

import argparse
import asyncio
import math
import random
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from common.harness import ResultCache, Stream, gain
from habitd.daemon.agent.generate import Actor
from habitd.daemon.agent.prompt import PromptContext
from habitd.daemon.agent.rollout import Label, play
from habitd.daemon.config.agent import AgentSpec
from habitd.daemon.config.job import Example, TrainConfig, TrainingJob
from habitd.daemon.learning.practice.drafts import jaccard
from habitd.daemon.memory.recall import Recall
from habitd.daemon.models import download
from habitd.daemon.tools.sandbox import Sandbox
from habitd.environments import WON, Setting
from habitd.store.experience import Memory
from habitd.trainer.distill.curriculum import sft_examples
from habitd.trainer.distill.losses import Target
from habitd.trainer.export import save
from habitd.trainer.model.sampler import BlockingPolicy, Sampler
from habitd.trainer.model.updates import Updater
from habitd.trainer.rl.grpo import RATE_SHARE, label_scores, outcome_scores, step_advantages
from habitd.trainer.rl.trainer import GrpoTrainer
from habitd.trainer.run import load
from quality import keypad

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
RATE = 3e-4  # of a cycle's supervised steps, at the time when GRPO runs
WARM, PROBES, MOST_WARM_STEPS = 0.15, 6, 40  # the chance of a win, on so many practice quests
SOLVED, TESTS = 8, 64  # quests; the other 78 are for practice, and their solutions are withheld

Runs = Sequence[Sequence[Label]]


def winners(rewards: Sequence[float], runs: Runs) -> list[list[float]]:
    """Rejection sampling: a rollout that won is taught, and no other is pushed down."""
    return [[reward] * len(run) for reward, run in zip(rewards, runs, strict=True)]


def own_label(rewards: Sequence[float], runs: Runs) -> list[list[float]]:
    """A step's own label weighs as much as the outcome, and later labels do not count."""
    pairs = zip(outcome_scores(rewards), label_scores(runs), strict=True)
    return [[outcome + score for score in scores] for outcome, scores in pairs]


class NoJudge:
    async def ask(self, *_: object) -> str:
        return "good"


@dataclass(frozen=True)
class Design:
    against: str  # the row that it is compared with
    navigate: bool = False
    stripped: bool = False  # a guided token's old probability is that after the bare prompt
    kept: bool = False  # every rollout sees the experience, and is trained with it in view
    attribute: bool = False
    judged: bool = True  # otherwise a step that passes every check is good
    advantages: Callable[[Sequence[float], Runs], list[list[float]]] = step_advantages
    rate: float = RATE


UNJUDGED = {"attribute": True, "judged": False, "advantages": own_label}
ROWS = {
    "grpo": Design("warm"),
    "navigating": Design("grpo", navigate=True),
    "stripped": Design("grpo", navigate=True, stripped=True),
    "kept": Design("grpo", kept=True),
    "unjudged": Design("grpo", **UNJUDGED),
    "kept_winners": Design("kept", kept=True, advantages=winners),
    "kept_attributing": Design("kept", kept=True, attribute=True),
    "kept_unjudged": Design("kept", kept=True, **UNJUDGED),
    "slow_unjudged": Design("kept", kept=True, rate=RATE * RATE_SHARE, **UNJUDGED),
}


class Variant(GrpoTrainer):
    """habitd's trainer, but for what the design changes."""

    def __init__(self, design: Design, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._design, self.advantages = design, design.advantages

    def unaided(self, task: Memory) -> PromptContext:
        shown = self._tasks[task.seq].shown if self._design.kept else ()
        return replace(self.context(task), shown=shown)

    def judge(self) -> Any:
        return super().judge() if self._design.judged else NoJudge()

    def _terms(self, group: Any, advantages: Any) -> Any:
        if self._design.stripped:
            group = [replace(one, drawn=one.trained) for one in group]
        return super()._terms(group, advantages)


class Trial:
    def __init__(self, model: str, folder: Path, tests: int) -> None:
        self._model, self._folder = model, folder
        worlds = keypad.worlds()
        tasks = [keypad.task(n, world, solved=n < SOLVED) for n, world in enumerate(worlds)]
        examples = [Example(memory=one, shown=_nearest(one, tasks[:SOLVED])) for one in tasks]
        self._solved, self._unsolved = examples[:SOLVED], examples[SOLVED:-TESTS]
        self._tests = examples[-TESTS:][:tests]

    def warm_up(self) -> dict[str, Any]:
        """Teaches the solved quests: for the most steps, or until others are often won."""
        student, prompter = load(job := self._job(None))
        updater, steps = Updater(student), 0
        probes = [keypad.task(0, one.memory.task, solved=True) for one in self._unsolved[:PROBES]]
        turns = [sft_examples(Example(memory=one), prompter)[:-1] for one in probes]

        def chance() -> float:
            scores = iter(student.likelihoods(turns))
            return fmean(math.exp(sum(next(scores) for _ in paths)) for paths in turns)

        while steps < MOST_WARM_STEPS and (steps < SOLVED or steps % 2 or chance() < WARM):
            updater.step(self._taught(steps, prompter), RATE)
            steps += 1
        (self._folder / "warm").mkdir(exist_ok=True)
        save(student, self._folder / "warm")
        return {"updates": steps, "won": self._score(job, student, prompter)}

    def supervised(self, steps: int) -> dict[str, Any]:
        """Goes on teaching them."""
        student, prompter = load(job := self._job(self._folder / "warm"))
        updater = Updater(student)
        for step in range(steps):
            updater.step(self._taught(step, prompter), RATE)
        return {"updates": steps, "won": self._score(job, student, prompter)}

    def reinforced(self, design: Design, groups: int, seed: int) -> dict[str, Any]:
        job = self._job(self._folder / "warm", design)
        job = job.model_copy(update={"quests": self._unsolved})
        (student, prompter), rng = load(job), random.Random(seed)
        sampler, updater = Sampler(job, student, self._folder, rng), Updater(student)
        with closing(Variant(design, job, student, prompter, sampler, self._folder, rng)) as grpo:
            while grpo.ready and grpo.counts["groups"] < groups:
                if terms := grpo.loss_terms():
                    updater.step(terms, design.rate)
        return {**grpo.counts, "won": self._score(job, student, prompter)}

    def _taught(self, step: int, prompter: Any) -> list[list[Target]]:
        return [[*map(Target, sft_examples(self._solved[step % SOLVED], prompter))]]

    def _job(self, parent: Path | None, design: Design = ROWS["grpo"]) -> TrainingJob:
        switches = {"navigate": design.navigate, "attribute": design.attribute}
        limits = {"max_steps": 4, "max_output_tokens": 12, "max_prompt_tokens": 512}
        practice = {"environment": "keypad", **switches}
        return TrainingJob(
            agent="keypad",
            spec=AgentSpec(instructions="Press the keys.", practice=practice, **limits),
            recipe=TrainConfig(device="cpu"),
            base=download.weights(self._model),
            gguf=download.quantized(self._model),
            parent=parent,
            examples=(),
            threads=1,
            tools=(keypad.PRESS,),
            setting=Setting(environment="keypad"),
        )

    def _score(self, job: TrainingJob, student: Any, prompter: Any) -> list[bool]:
        """Plays each test greedily, with the nearest solved quest in view as in serving."""
        (sampler := Sampler(job, student, self._folder, random.Random(0))).refresh()
        policy = BlockingPolicy(prompter.template, lambda request: sampler.greedy([request])[0])

        async def score() -> dict[str, bool]:
            won = {}
            async with Sandbox.open(job.setting, self._folder / "sandbox") as sandbox:
                for test in sorted(self._tests, key=lambda one: one.shown[0].seq):  # for the cache
                    context = PromptContext(Recall.of_nothing(test.memory.input), test.shown)
                    played = await play(Actor(prompter, policy), context, sandbox, test.memory.task)
                    won[test.memory.task] = WON in played.trace.states[-1]
            return won

        return [*asyncio.run(score()).values()]


def _nearest(task: Memory, solved: Sequence[Memory]) -> tuple[Memory]:
    others = (one for one in solved if one is not task)
    return (max(others, key=lambda one: jaccard(one.input, task.input)),)


def measure(options: argparse.Namespace) -> dict[str, float]:
    """With several `--seeds`, a row's tests are those of all of its runs."""
    (folder := options.out / "keypad").mkdir(parents=True, exist_ok=True)
    model, tests = options.model or MODEL, options.test_rows or TESTS
    cache = ResultCache(options.out, Stream(folder, "keypad"), (model, tests, options.groups))
    keypad.install(cache.folder / "site")
    trial, seeds = Trial(model, cache.folder, tests), range(options.seeds)

    runs = {"warm": [cache.once("warm", trial.warm_up)] * len(seeds)}
    for row in options.rows or ("supervised", *ROWS):
        if row == "supervised":
            runs[row] = [cache.once(row, partial(trial.supervised, options.groups))] * len(seeds)
        elif row in ROWS:
            work = partial(trial.reinforced, ROWS[row], options.groups)
            runs[row] = [cache.once(f"{row}-{seed}", partial(work, seed)) for seed in seeds]

    figures, won = {}, {row: [w for run in runs[row] for w in run["won"]] for row in runs}
    for row in runs:
        figures[row] = sum(won[row]) / len(won[row])
        figures[f"{row}_updates"] = sum(run.get("updates", 0) for run in runs[row]) / len(seeds)
        against = ROWS[row].against if row in ROWS else "warm"
        if against in won and row != "warm":
            figures |= gain(f"{row}_gain", won[row], won[against])
    return figures
