"""Self-navigating: a group of rollouts on one task, some of them guided by experience."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from habitd.daemon.agent.actor import Actor
from habitd.daemon.agent.history import said
from habitd.daemon.agent.job import Example
from habitd.daemon.agent.moves import Scene
from habitd.daemon.agent.policy import Generation, Request, Tokens
from habitd.daemon.agent.practice.play import Playthrough, play
from habitd.daemon.agent.practice.sandbox import Sandbox
from habitd.daemon.agent.prompt import Prompter
from habitd.daemon.agent.recall import Recall
from habitd.trainer.packing import Path
from habitd.trainer.sampler import Sampler

SIZE = 4


@dataclass(frozen=True)
class Rollout:
    played: Playthrough
    guided: bool
    drawn: Sequence[Path]  # each move, after the prompt that it was sampled from
    stripped: Sequence[Path]


@dataclass
class _Recording:
    sampler: Sampler
    drafts: tuple[Tokens, ...]  # the model checks them, so they cannot leak into a sample
    paths: list[Path] = field(default_factory=list)

    async def generate(self, request: Request) -> Generation:
        [generation] = self.sampler.sample([request.model_copy(update={"drafts": self.drafts})])
        self.paths.append(Path(request.prompt, generation.tokens))
        return generation


async def roll_out(
    example: Example, prompter: Prompter, sampler: Sampler, sandbox: Sandbox, *, navigate: bool
) -> list[Rollout]:
    task, rollouts = example.memory, []
    assert task.invention
    bare = Scene(Recall.of_nothing(task.input), (), ())
    texts = (*map(said, task.calls), prompter.form.write(task.answer))
    for place in range(SIZE):
        guided = navigate and place >= SIZE // 2 and bool(example.shown or example.notes)
        scene = replace(bare, shown=example.shown, notes=example.notes) if guided else bare
        recording = _Recording(sampler, tuple(map(prompter.chat.tokenizer.text, texts)))
        played = await play(Actor(prompter, recording), scene, sandbox, task.invention.world)
        stripped = [
            Path(prompter.prompt(task.input, (), (), played.trace.steps[:move]), path.completion)
            for move, path in enumerate(recording.paths)
        ]
        rollouts.append(Rollout(played, guided, recording.paths, stripped))
    return rollouts
