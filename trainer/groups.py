"""A group of rollouts on one task, half of which may see experience or knowledge."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from habitd.daemon.agent.generate import Actor
from habitd.daemon.agent.prompt import PromptContext, step_text
from habitd.daemon.models.base import Generation, TokenRequest, Tokens
from habitd.store.experience import Memory
from habitd.trainer.arena import Arena, Attempt
from habitd.trainer.packing import Path
from habitd.trainer.prompts import TokenPrompter
from habitd.trainer.sampler import BlockingPolicy, Sampler

SIZE = 4


@dataclass(frozen=True)
class Rollout:
    attempt: Attempt
    aided: bool
    guided: bool  # its aid is stripped before training, as self-navigating has it
    drawn: Sequence[Path]  # each move, after the prompt that it was sampled from
    trained: Sequence[Path]


@dataclass
class _Recording:
    sampler: Sampler
    drafts: tuple[Tokens, ...]  # the model checks them, so they cannot leak into a sample
    paths: list[Path] = field(default_factory=list)

    def __call__(self, request: TokenRequest) -> Generation:
        [generation] = self.sampler.sample([request.model_copy(update={"drafts": self.drafts})])
        self.paths.append(Path(request.prompt, generation.tokens))
        return generation


async def roll_out(
    task: Memory,
    aid: PromptContext,
    prompter: TokenPrompter,
    sampler: Sampler,
    arena: Arena,
    *,
    strip: bool,
) -> list[Rollout]:
    bare, rollouts = replace(aid, shown=(), notes=()), []
    texts = (*map(step_text, task.calls), prompter.format.write(task.answer))
    for place in range(SIZE):
        aided = place >= SIZE // 2 and bool(aid.shown or aid.notes)
        recording = _Recording(sampler, tuple(map(prompter.template.tokenizer.text, texts)))
        attempt = await arena.attempt(
            Actor(prompter, BlockingPolicy(prompter.template, recording)),
            aid if aided else bare,
            task,
        )
        drawn, guided = recording.paths, aided and strip
        trained = in_view_of(bare, drawn, attempt, prompter) if guided else drawn
        rollouts.append(Rollout(attempt, aided, guided, drawn, trained))
    return rollouts


def in_view_of(
    context: PromptContext, moves: Sequence[Path], attempt: Attempt, prompter: TokenPrompter
) -> list[Path]:
    """The same moves, after the prompts that they would have had in another scene."""
    return [
        Path(
            prompter.encode(context.recall.input, context.shown, context.notes, past),
            move.completion,
        )
        for move, past in zip(moves, attempt.pasts, strict=False)
    ]
