"""Groups of rollouts on one task, and the environment that checks them."""

from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from pathlib import Path

from habitd.daemon.agent.advisors import Advisor
from habitd.daemon.agent.generate import Actor, next_turn
from habitd.daemon.agent.prompt import PromptContext, step_text
from habitd.daemon.agent.rollout import Episode, Label, calls_of, label_steps, play
from habitd.daemon.config.job import TrainingJob
from habitd.daemon.models.base import Generation, TokenRequest, Tokens
from habitd.daemon.outputs.metrics import metric_for
from habitd.daemon.tools.environment import WON
from habitd.daemon.tools.sandbox import Sandbox, Trace
from habitd.store.experience import Memory
from habitd.store.records import Step
from habitd.trainer.model.packing import TokenPath
from habitd.trainer.model.sampler import BlockingPolicy, Sampler
from habitd.trainer.model.tokens import TokenPrompter

GROUP_SIZE = 4


@dataclass(frozen=True)
class Attempt:
    reward: float  # the metric's score; in a sandbox, 1 if the task was solved
    pasts: Sequence[Sequence[Step]]  # the steps before each turn
    played: Episode | None = None


class RolloutEnv:
    """Runs and checks a rollout: in the sandbox, or against a verified answer."""

    def __init__(self, job: TrainingJob, folder: Path, stack: AsyncExitStack) -> None:
        self._job, self._folder, self._stack = job, folder, stack
        self._sandbox: Sandbox | None = None
        self._solution = Trace(())
        self._metric = metric_for(job.spec)

    async def reset(self, task: Memory) -> bool:
        """Prepares for a task. Returns False if its solution no longer works in the sandbox."""
        if not (setting := self._job.setting):
            return True
        if not self._sandbox:
            opening = Sandbox.open(setting, self._folder)
            self._sandbox = await self._stack.enter_async_context(opening)
        if not task.invention or task.invention.world not in self._sandbox.profile.worlds:
            return False
        unsolved = any(quest.memory.seq == task.seq for quest in self._job.quests)
        calls = [] if unsolved else calls_of(self._job.spec, task)
        self._solution = await self._sandbox.replay(task.invention.world, calls)
        if unsolved:  # only its goal is known
            [start] = self._solution.states
            self._solution = Trace((start, start | {WON}))
        return self._solution.sound

    async def attempt(self, actor: Actor, context: PromptContext, task: Memory) -> Attempt:
        if self._sandbox and task.invention:
            played = await play(actor, context, self._sandbox, task.invention.world)
            pasts = [played.trace.steps[:turn] for turn in range(len(played.turns))]
            return Attempt(float(played.solves(self._solution)), pasts, played)
        # No real call is made again: the model gets the logged results, and only answers.
        turn = await next_turn(actor, context, task.calls)
        return Attempt(self._metric(turn.output, task.answer) if turn.output else 0.0, [task.calls])

    async def labels(
        self, task: Memory, attempt: Attempt, judge: Advisor, on_label: Callable[[Label], None]
    ) -> Sequence[Label]:
        if not attempt.played or not self._job.spec.practising.attribute:
            return [None] * len(attempt.pasts)
        return await label_steps(task.input, attempt.played, self._solution, judge, on_label)


@dataclass(frozen=True)
class Rollout:
    attempt: Attempt
    aided: bool
    guided: bool  # its aid is stripped before training, as self-navigating has it
    drawn: Sequence[TokenPath]  # each turn, after the prompt that it was sampled from
    trained: Sequence[TokenPath]


@dataclass
class _Recording:
    sampler: Sampler
    drafts: tuple[Tokens, ...]  # the model checks them, so they cannot leak into a sample
    paths: list[TokenPath] = field(default_factory=list)

    def __call__(self, request: TokenRequest) -> Generation:
        [generation] = self.sampler.sample([request.model_copy(update={"drafts": self.drafts})])
        self.paths.append(TokenPath(request.prompt, generation.tokens))
        return generation


async def roll_out(
    task: Memory,
    plain: PromptContext,
    aid: PromptContext,
    prompter: TokenPrompter,
    sampler: Sampler,
    env: RolloutEnv,
    *,
    strip: bool,
) -> list[Rollout]:
    """Samples a group on one task. Half of it sees `aid` in place of `plain`, if that has any.

    With `strip`, those are trained as if they had seen `plain`.
    """
    rollouts = []
    texts = (*map(step_text, task.calls), prompter.format.write(task.answer))
    for index in range(GROUP_SIZE):
        aided = index >= GROUP_SIZE // 2 and bool(aid.shown or aid.notes)
        recording = _Recording(sampler, tuple(map(prompter.template.tokenizer.text, texts)))
        actor = Actor(prompter, BlockingPolicy(prompter.template, recording))
        attempt = await env.attempt(actor, aid if aided else plain, task)
        drawn, guided = recording.paths, aided and strip
        trained = in_view_of(plain, drawn, attempt, prompter) if guided else drawn
        rollouts.append(Rollout(attempt, aided, guided, drawn, trained))
    return rollouts


def in_view_of(
    context: PromptContext, turns: Sequence[TokenPath], attempt: Attempt, prompter: TokenPrompter
) -> list[TokenPath]:
    """The same turns, after the prompts that they would have had in another context."""
    input, shown, notes = context.recall.input, context.shown, context.notes
    return [
        TokenPath(prompter.encode(input, shown, notes, past), turn.completion)
        for turn, past in zip(turns, attempt.pasts, strict=False)
    ]
