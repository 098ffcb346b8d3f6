import json

import pytest

from habitd.daemon.agent.prompt import Prompter
from habitd.daemon.config.agent import AgentSpec
from habitd.daemon.models.template import ChatTemplate
from habitd.store.errors import HabitError
from habitd.store.experience import Memory
from tests.support.scripted import Bytes


def prompter(**spec):
    return Prompter("a", AgentSpec(**spec), ChatTemplate(Bytes()))


@pytest.mark.parametrize(("count", "listed"), [(3, True), (64, False), (300, False)])
def test_only_a_short_list_of_tools_is_in_the_prompt(tmp_path, count, listed):
    (tmp_path / "tools.json").write_text(json.dumps([{"name": f"tool_{n}"} for n in range(count)]))
    request = prompter(output="tool_call", tools=tmp_path / "tools.json").request("hi", (), ())
    assert ("tool_0" in Bytes().decode(request.prompt)) == listed
    assert f"tool_{count - 1} " in request.grammar


def test_a_memory_that_does_not_fit_is_left_out_whole():
    near, long, far = (Memory(n, "", "x" * size, "y") for n, size in enumerate((5, 500, 6)))
    assert prompter(max_prompt_tokens=200).pick("hi", [near, long, far]) == [far, near]


def test_instructions_that_fill_the_context_are_refused():
    with pytest.raises(HabitError, match="raise max_prompt_tokens"):
        prompter(instructions="x" * 2000)


def test_a_template_with_no_system_role_gets_the_instructions_in_the_first_turn():
    class NoSystem(Bytes):
        template = (
            "{% if messages[0].role == 'system' %}{{ raise_exception('no') }}{% endif %}"
            + Bytes.template
        )

    prompt = ChatTemplate(NoSystem()).prompt("Be brief.", [], "hi")
    assert Bytes().decode(prompt) == "<s>user:Be brief.\n\nhi</s><s>assistant:"
