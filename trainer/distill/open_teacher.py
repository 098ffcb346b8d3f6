"""The teacher of tasks that have no verified answer: it answers them, and scores samples."""

import random
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from habitd.daemon.agent.prompt import PromptContext
from habitd.daemon.config.job import OpenTask, TrainingJob
from habitd.daemon.memory.recall import Recall
from habitd.daemon.models.base import Bias, Completion, StopReason, TokenRequest, Tokens
from habitd.daemon.models.llama.context import common_length
from habitd.daemon.models.llama.decoding import vote_bonus
from habitd.daemon.models.local import decode, encode
from habitd.daemon.outputs.base import Invalid
from habitd.store.outputs import Output
from habitd.trainer.distill.losses import TeacherLogprobs
from habitd.trainer.model.device import choose, needed_bytes
from habitd.trainer.model.packing import TokenPath
from habitd.trainer.model.sampler import Sampler
from habitd.trainer.model.student import Student, has_bf16
from habitd.trainer.model.tokens import TokenPrompter

BANNED = -1e4  # a logit; minus infinity would make the KL no number
ATTEMPTS = 3  # at an answer that is valid, and was not rejected


class OpenTeacher:
    """The student as it is now, or a larger model, with a task's hints, notes, vote and bans.

    Its weights stay as they are, or it would come to believe its own mistakes.
    """

    def __init__(
        self,
        job: TrainingJob,
        student: Student,
        prompter: TokenPrompter,
        folder: Path,
        larger: tuple[Path, Path] | None = None,
    ) -> None:
        """`larger` is that model's folder of weights, and its GGUF."""
        if larger:
            student, job = _unadapted(job, larger[0]), job.model_copy(update={"gguf": larger[1]})
        self.known = {prompter.format.choice(example.memory.answer) for example in job.examples}
        self._prompter, self._model, self._frozen = prompter, student, student.snapshot()
        self._bans: dict[str, tuple[Tokens, ...]] = {}  # by task
        (own := folder / "teacher").mkdir(exist_ok=True)
        self._decoder = Sampler(job, student, own, random.Random(0))
        self._decoder.refresh()

    def answers(self, tasks: Sequence[OpenTask]) -> dict[str, Output]:
        """Its greedy answers, by task. A task is missing if it found none that is allowed."""
        found, failed = dict[str, Output](), {task.task: list[Completion]() for task in tasks}
        for _ in range(ATTEMPTS):
            asked = []
            for task in (task for task in tasks if task.task not in found):
                with suppress(Invalid):  # every label was rejected
                    asked.append((task, self._request(task, failed[task.task])))
            generations = self._decoder.greedy([request for _, request in asked])
            tasks = []
            for (task, request), generation in zip(asked, generations, strict=True):
                completion = decode(self._prompter.template, request, generation)
                if answer := self._allowed(task, completion):
                    found[task.task], self._bans[task.task] = answer, self._branches(task, answer)
                elif completion.stop is StopReason.DONE and not completion.forced:
                    failed[task.task].append(completion)
                    tasks.append(task)
        return found

    def scores(self, samples: Sequence[tuple[OpenTask, Tokens]]) -> list[TeacherLogprobs]:
        """Its distribution at each token of each sample, for tasks that it has answered."""
        asked = [
            (self._request(task).model_copy(update={"banned": self._bans[task.task]}), tokens)
            for task, tokens in samples
        ]
        paths = [[TokenPath(request.prompt, tokens)] for request, tokens in asked]
        with self._model.as_of(self._frozen):
            scored = self._model.read(paths, lambda logprobs_AV, _: logprobs_AV)
        return [
            TeacherLogprobs.of(voted(logprobs_AV, request, tokens), tokens)
            for logprobs_AV, (request, tokens) in zip(scored, asked, strict=True)
        ]

    def _request(self, task: OpenTask, failed: Sequence[Completion] = ()) -> TokenRequest:
        prompter = self._prompter
        context = PromptContext(Recall.of_nothing(task.input, self.known), task.hints, task.notes)
        request = replace(
            prompter.request(context, task.rejected),
            biases=tuple(Bias(*one) for one in task.biases),
            drafts=(*(prompter.format.write(one.answer) for one in task.hints), task.input),
            failed=tuple(failed),
        )
        return encode(prompter.template, request)

    def _branches(self, task: OpenTask, answer: Output) -> tuple[Tokens, ...]:
        """Each rejected answer, up to the token at which it parts from this one."""
        format, template = self._prompter.format, self._prompter.template
        own, found = template.completion(format.write(answer)), []
        for one in task.rejected:
            with suppress(Invalid):  # the config has changed, and now rules it out anyway
                theirs = template.completion(format.write(format.check(one)))
                found += [theirs[: common_length(own, theirs) + 1]] if theirs != own else []
        return tuple(found)

    def _allowed(self, task: OpenTask, completion: Completion) -> Output | None:
        format = self._prompter.format
        try:
            answer = format.check(format.read(completion.text))
        except Invalid:
            return None
        return None if completion.stop is not StopReason.DONE or answer in task.rejected else answer


def voted(logprobs_AV: torch.Tensor, request: TokenRequest, tokens: Tokens) -> torch.Tensor:
    """The log-probabilities along `tokens`, under the request's biases and bans."""
    logits_AV = logprobs_AV.clone()
    for place in range(len(tokens)):
        for token, bonus in vote_bonus(request.biases, tokens[:place]).items():
            logits_AV[place, token] += bonus
        for ban in (ban for ban in request.banned if ban[:-1] == tokens[:place]):
            logits_AV[place, ban[-1]] = BANNED
    return logits_AV.log_softmax(dim=-1)


def _unadapted(job: TrainingJob, weights: Path) -> Student:
    """A model whose new LoRA changes nothing. With `auto`, a full GPU leaves it the CPU."""
    recipe = job.recipe
    device = choose(recipe.device, partial(needed_bytes, weights, recipe, 1)).device
    bf16 = recipe.bf16 and has_bf16(device)
    return Student(weights, device, rank=1, parent=None, bf16=bf16, qlora=recipe.qlora)
