import random

from habitd.daemon.agent.chat import Chat
from habitd.daemon.agent.job import Example
from habitd.daemon.agent.prompt import Prompter
from habitd.daemon.agent.spec import AgentSpec
from habitd.store.experience import Memory
from habitd.trainer.curriculum import Curriculum
from tests.scripted import Bytes

PROMPTER = Prompter("a", AgentSpec(memories=2), Chat(Bytes()))
EXAMPLES = [
    Example(memory=Memory(n, str(n), f"q{n}", f"a{n}"), neighbours=((n + 1) % 9, (n + 2) % 9))
    for n in range(9)
]


def test_a_drill_teaches_with_and_without_memory_and_never_shows_the_answer():
    drill = Curriculum(EXAMPLES, PROMPTER, random.Random(0)).next()
    paths = drill.paths(PROMPTER)
    prompts = [Bytes().decode(path.prompt) for path in paths]
    assert [prompt.count("user:") - 1 for prompt in prompts] == [0, 1, 2]
    assert paths[-1].prompt == PROMPTER.request(drill.task.input, drill.shown, ()).prompt
    for prompt, path in zip(prompts, paths, strict=True):
        assert PROMPTER.chat.read(path.completion) not in prompt


def test_untrained_examples_come_first():
    curriculum, trained = Curriculum(EXAMPLES, PROMPTER, random.Random(0)), set()
    while curriculum.covered < len(EXAMPLES):
        drill = curriculum.next()
        assert drill.task not in trained
        trained |= {drill.task, *drill.shown}
