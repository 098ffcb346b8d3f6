import json
from dataclasses import replace

import pytest

from habitd.daemon.agent.prompt import PromptContext, Prompter
from habitd.daemon.config.agent import AgentSpec
from habitd.daemon.memory.recall import Recall
from habitd.daemon.models.base import Prompt
from habitd.daemon.models.template import ChatTemplate
from habitd.store.errors import HabitError, TooLarge
from habitd.store.experience import Memory
from habitd.store.outputs import Text
from habitd.store.records import Call, Step
from tests.support.scripted import Bytes

STEPS = [Step(call=Call(tool=name, arguments={}), result=name * 500) for name in "xyz"]


class Characters:
    """Counts a token for each character of content."""

    long_menus, count = False, len

    def count_prompt(self, prompt):
        return len(content(prompt))


def content(prompt):
    return "".join(map("".join, prompt.turns)) + prompt.question


def within(characters):
    """How much of each result is kept in a prompt of this size, and the prompt's text."""
    spec = AgentSpec(max_prompt_tokens=characters)
    text = content(Prompter("a", spec, Characters()).prompt("task", steps=STEPS))
    return [text.count(name * 20) * 20 for name in "xyz"], text


def prompter(**spec):
    return Prompter("a", AgentSpec(**spec), ChatTemplate(Bytes()))


@pytest.mark.parametrize(("count", "listed"), [(3, True), (64, False), (300, False)])
def test_only_a_short_list_of_tools_is_in_the_prompt(tmp_path, count, listed):
    (tmp_path / "tools.json").write_text(json.dumps([{"name": f"tool_{n}"} for n in range(count)]))
    context = PromptContext(Recall.of_nothing("hi"))
    request = prompter(output="tool_call", tools=tmp_path / "tools.json").request(context)
    assert ("tool_0" in request.prompt.system) == listed
    assert f"tool_{count - 1} " in request.rules


def test_a_memory_that_does_not_fit_is_left_out_whole():
    near, long, far = (Memory(n, "", "x" * size, Text("y")) for n, size in enumerate((5, 500, 6)))
    recall = replace(Recall.of_nothing("hi"), neighbours=(near, long, far))
    assert prompter(max_prompt_tokens=200).context(recall).shown == [far, near]


def test_instructions_that_fill_the_context_are_refused():
    with pytest.raises(HabitError, match="raise max_prompt_tokens"):
        prompter(instructions="x" * 2000)


def test_a_template_with_no_system_role_gets_the_instructions_in_the_first_turn():
    class NoSystem(Bytes):
        template = (
            "{% if messages[0].role == 'system' %}{{ raise_exception('no') }}{% endif %}"
            + Bytes.template
        )

    prompt = ChatTemplate(NoSystem()).encode(Prompt("Be brief.", (), "hi"))
    assert Bytes().decode(prompt) == "<s>user:Be brief.\n\nhi</s><s>assistant:"


@pytest.mark.parametrize(
    ("characters", "kept"),
    [(2000, [500, 500, 500]), (1300, [80, 500, 500]), (900, [80, 80, 500]), (600, [80, 80, 280])],
)
def test_older_results_are_condensed_first(characters, kept):
    assert within(characters)[0] == kept


def test_what_is_left_out_is_said_to_be():
    kept, text = within(180)
    assert kept == [0, 0, 80]
    assert "(2 earlier steps are left out.)" in text
    assert f"({500 - text.count('z') + 2} more characters)" in text
    with pytest.raises(TooLarge, match="no room for an answer: raise max_prompt_tokens"):
        within(100)
