import random

from habitd.daemon.config.agent import AgentSpec
from habitd.daemon.config.job import Example
from habitd.daemon.models.template import ChatTemplate
from habitd.store.experience import Memory
from habitd.store.outputs import Text
from habitd.store.records import Call, Step
from habitd.trainer.distill.curriculum import Curriculum, sft_examples
from habitd.trainer.model.tokens import TokenPrompter
from tests.support.scripted import Bytes

PROMPTER = TokenPrompter("a", AgentSpec(memories=2, max_prompt_tokens=500), ChatTemplate(Bytes()))
MEMORIES = [Memory(n, str(n), f"q{n}", Text(f"a{n}")) for n in range(9)]
EXAMPLES = [
    Example(memory=memory, shown=(MEMORIES[(n + 1) % 9], MEMORIES[(n + 2) % 9]))
    for n, memory in enumerate(MEMORIES)
]
STEPS = (
    Step(call=Call(tool="find", arguments={"x": 1}), result="no such x", failed=True),
    Step(call=Call(tool="find", arguments={"x": 2}), result="found " * 200),
)


def taught(memory):
    paths = sft_examples(Example(memory=memory), PROMPTER)
    return [(path.prompt, PROMPTER.template.read(path.completion)) for path in paths]


def test_an_example_teaches_with_and_without_memory_and_never_shows_the_answer():
    example = EXAMPLES[0]
    paths = sft_examples(example, PROMPTER)
    prompts = [Bytes().decode(path.prompt) for path in paths]
    assert [prompt.count("user:") - 1 for prompt in prompts] == [0, 1, 2]
    assert paths[-1].prompt == PROMPTER.encode(example.memory.input, example.shown)
    for prompt, path in zip(prompts, paths, strict=True):
        assert PROMPTER.template.read(path.completion) not in prompt


def test_every_good_turn_is_taught_with_the_history_that_serving_would_show():
    call, answer, retry = taught(Memory(1, "1", "q", Text("done"), steps=STEPS))
    assert (call[1], answer[1], retry[1]) == ('CALL find {"x": 2}', "done", "done")
    assert retry[0] == PROMPTER.encode("q", steps=STEPS)
    assert "more characters" in Bytes().decode(retry[0])


def test_calls_that_led_to_a_wrong_answer_are_not_taught():
    corrected = Memory(1, "1", "q", Text("done"), steps=STEPS, corrected=True)
    assert {completion for _, completion in taught(corrected)} == {"done"}


def test_untrained_examples_come_first():
    curriculum, trained = Curriculum(EXAMPLES, 0.25, random.Random(0)), set()
    while curriculum.covered < len(EXAMPLES):
        example = curriculum.next()
        assert example.memory.seq not in trained
        trained |= {memory.seq for memory in (example.memory, *example.shown)}


def test_a_later_cycle_rehearses_its_share_of_older_examples():
    examples = [Example(memory=memory, fresh=memory.seq < 2) for memory in MEMORIES]
    curriculum = Curriculum(examples, 0.25, random.Random(0))
    assert sum(not curriculum.next().fresh for _ in range(40)) == 10
    assert curriculum.passes == 15
