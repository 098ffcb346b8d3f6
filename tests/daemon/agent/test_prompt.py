import json
import re
from dataclasses import replace

import pytest

from habitd.daemon.agent.prompt import PromptContext, Prompter
from habitd.daemon.config.agent import AgentSpec
from habitd.daemon.fields import fields_of, text_of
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
    near, long, far = (Memory(n, "", "x", Text("y" * size)) for n, size in enumerate((5, 500, 6)))
    recall = replace(Recall.of_nothing("hi"), neighbours=(near, long, far))
    assert prompter(max_prompt_tokens=200).context(recall).shown == [far, near]


LONG = " ".join(f"word{n}" for n in range(3000))


@pytest.mark.parametrize("output", ["label", "text", "json"])
@pytest.mark.parametrize("text", [LONG, "订单" * 5000, "a" + " " * 200_000 + "b"], ids=len)
def test_a_long_input_keeps_its_start_and_end_beside_long_examples(output, text):
    examples = tuple(Memory(n, "", f"{n} {text}", Text("y")) for n in range(4))
    writer = prompter(output=output)
    writer.admit(text)
    context = writer.context(replace(Recall.of_nothing(text), neighbours=examples))
    prompt = writer.prompt(text, context.shown)
    assert writer.fits(text)
    assert writer.tokens.count_prompt(prompt) <= 1024
    assert len(prompt.turns) == (4 if output == "label" else 1)
    left_out = writer.left_out(text, context.shown)
    [(start, end)] = left_out.pop("input")
    assert 0 < start < end < len(text)
    assert prompt.question == f"{text[:start]} [...] {text[end:]}"
    assert [*left_out] == [memory.id for memory in context.shown]


def test_an_input_that_fits_stays_whole():
    assert prompter().prompt("x" * 900).question == "x" * 900
    assert prompter().left_out("x" * 900, ()) == {}


def test_only_the_long_fields_of_an_input_are_cut():
    text = text_of({"body": LONG, "customer": "Ann Lee", "thread": LONG, "title": "Hat"})
    shown = fields_of(prompter().prompt(text).question)
    assert (shown["customer"], shown["title"]) == ("Ann Lee", "Hat")
    for name in ("body", "thread"):
        assert re.fullmatch(r"word0( word\d+)+ \[\.\.\.\]( word2\d{3})+", shown[name])


def test_very_many_fields_are_cut_as_one_text():
    writer = prompter()
    prompt = writer.prompt(text_of({f"field {n}": n for n in range(2000)}))
    assert prompt.question.count("[...]") == 1
    assert writer.tokens.count_prompt(prompt) <= 1024


def test_a_chat_has_room_beside_a_long_input():
    writer = prompter().with_context(LONG, [("hello", "hi")], ["it rains"])
    prompt = writer.prompt(LONG)
    assert prompt.turns == (("hello", "hi"),)
    assert writer.tokens.count_prompt(prompt) <= 1024


def test_an_input_is_refused_if_next_to_nothing_of_it_would_be_shown():
    crowded = prompter(instructions="x" * 980)
    crowded.admit("hi")
    with pytest.raises(TooLarge, match="max_prompt_tokens of agent a is 1024"):
        crowded.admit(LONG)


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
