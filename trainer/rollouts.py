"""On-policy samples, and what a teacher with hindsight makes of them."""

import random
from collections import Counter
from dataclasses import dataclass
from pathlib import Path as Folder

import torch

from habitd.daemon.agent.forms import Invalid
from habitd.daemon.agent.job import Job
from habitd.daemon.agent.policy import Tokens
from habitd.daemon.agent.prompt import Prompter
from habitd.daemon.policy.engine import Engine
from habitd.trainer.curriculum import Drill
from habitd.trainer.export import export
from habitd.trainer.losses import Advice, cross_entropy
from habitd.trainer.packing import Path
from habitd.trainer.student import Student


@dataclass(frozen=True)
class Mistake:
    """A wrong answer of the student's, and the teacher's advice at each of its tokens."""

    path: Path
    advice: Advice


class Rollouts:
    """Samples in llama.cpp, which is fast. Scores in torch, so that quantization adds no error."""

    def __init__(self, job: Job, prompter: Prompter, folder: Folder, rng: random.Random) -> None:
        self.counts: Counter[str] = Counter(sampled=0, wrong=0, distilled=0)
        self._prompter, self._folder, self._rng = prompter, folder, rng
        context = job.spec.max_prompt_tokens + job.spec.max_output_tokens
        self._engine = Engine(job.gguf, context, job.threads)
        self._known = {prompter.form.choice(example.memory.answer) for example in job.examples}

    def refresh(self, student: Student) -> None:
        self._engine.use(None)
        export(student, self._folder / "sampler.gguf")

    def mistake(self, student: Student, drill: Drill) -> Mistake | None:
        """Samples once, with or without memory. None if there is nothing to teach."""
        prompter, task = self._prompter, drill.task
        shown = drill.shown if self._rng.random() < 0.5 else ()
        verified = prompter.completion(task)
        sampling = {
            "adapter": str(self._folder / "sampler.gguf"),
            "seed": self._rng.getrandbits(32),
            "max_tokens": min(prompter.spec.max_output_tokens, 2 * len(verified) + 8),
        }
        request = prompter.request(task.input, shown, self._known).model_copy(update=sampling)
        sample = self._engine.generate(request).tokens
        self.counts["sampled"] += 1
        if self._is_right(sample, drill):
            return None
        self.counts["wrong"] += 1

        # Hindsight: the teacher's last memory is this very task, with its verified answer.
        hindsight = prompter.prompt(task.input, (*shown, task))
        paths = [Path(hindsight, sample), Path(hindsight, verified), Path(request.prompt, verified)]
        with torch.no_grad():
            on_sample, informed, uninformed = student.logprobs(paths)
        verified_A = torch.tensor(verified, device=student.device)
        if cross_entropy(informed, verified_A).sum() >= cross_entropy(uninformed, verified_A).sum():
            return None  # hindsight did not help, so this teacher would only add noise
        self.counts["distilled"] += 1
        return Mistake(Path(request.prompt, sample), Advice.of(on_sample))

    def _is_right(self, sample: Tokens, drill: Drill) -> bool:
        form, chat = self._prompter.form, self._prompter.chat
        try:
            return sample[-1] == chat.stop and form.same(
                form.read(chat.read(sample)), drill.task.answer
            )
        except Invalid:
            return False
