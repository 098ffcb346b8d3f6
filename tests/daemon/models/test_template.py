"""Small templates in the shapes that published ones have."""

import pytest

from habitd.daemon.models.base import Prompt
from habitd.daemon.models.template import ChatTemplate
from habitd.store.errors import HabitError
from tests.support.scripted import Bytes

TURNS = "{% for m in messages %}<s>{{ m.role }}:{{ m.content }}</s>{% endfor %}"
SYSTEM_LAST = (
    "<s>{% for m in messages[1:] %}{% if m.role == 'user' %}[Q]"
    "{% if loop.last %}{{ messages[0].content }}|{% endif %}{{ m.content }}[/Q]"
    "{% else %}{{ m.content }}</s>{% endif %}{% endfor %}"
)


def template_of(source):
    return ChatTemplate(type("Tokenizer", (Bytes,), {"template": source})())


def rendered(source, turns=0):
    prompt = Prompt("S", tuple((f"q{n}", f"a{n}") for n in range(turns)), "Q")
    return Bytes().decode(template_of(source).encode(prompt))


def test_a_system_message_that_goes_with_the_last_question_stays_there():
    assert rendered(SYSTEM_LAST) == "<s>[Q]S|Q[/Q]"
    assert rendered(SYSTEM_LAST, 2) == "<s>[Q]q0[/Q]a0</s>[Q]q1[/Q]a1</s>[Q]S|Q[/Q]"
    template = template_of(SYSTEM_LAST)
    assert Bytes().decode(template.opening("S")) == "<s>[Q]"
    assert Bytes().decode([template.stop]) == "</s>"
    with pytest.raises(HabitError, match="does not open with the system message"):
        _ = template.markup


def test_markup_may_differ_from_turn_to_turn():
    source = "{% for m in messages %}#{{ loop.index }} {{ m.content }}</s>{% endfor %}>"
    assert rendered(source, 2) == "#1 S</s>#2 q0</s>#3 a0</s>#4 q1</s>#5 a1</s>#6 Q</s>>"


@pytest.mark.parametrize("source", [TURNS, SYSTEM_LAST])
def test_a_turn_costs_what_it_adds(source):
    template, turn = template_of(source), ("how?", "so")
    sizes = [template.count_prompt(Prompt("S", (turn,) * n, "Q")) for n in (3, 4)]
    assert sizes[1] - sizes[0] == template.count_turn(turn)


@pytest.mark.parametrize(
    ("source", "date"),
    [
        ("{{ strftime_now('%Y-%m-%d') }}", "2024-07-26"),
        ("{{ strftime_now('%Y') if strftime_now is defined else 'its own' }}", "its own"),
    ],
)
def test_the_date_never_changes(source, date):
    assert rendered(source + TURNS).startswith(f"{date}<s>system:")


@pytest.mark.parametrize(
    ("cue", "closed"),
    [
        ("<think>\n", "<think>\n\n</think>\n\n"),
        ("<think>", "<think></think>"),
        ("<seed:think>", "<seed:think></seed:think>"),
        ("[THINK]", "[THINK][/THINK]"),
        ("<think>\n\n</think>\n\n", "<think>\n\n</think>\n\n"),
        ("</think>", "</think>"),
        ("I reason in steps:\n", ""),
    ],
)
def test_reasoning_that_the_cue_opens_is_closed(cue, closed):
    assert rendered(f"{TURNS}<s>assistant:{{{{ {cue!r} }}}}").endswith(f"<s>assistant:{closed}")


def test_the_cue_goes_on_to_the_channel_of_answers():
    source = TURNS.replace("}}:", "}}{{ '<final>' if m.role == 'assistant' }}:") + "<s>assistant"
    assert rendered(source).endswith("<s>user:Q</s><s>assistant<final>:")


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("{{ messages[-1].content }}", "drops or repeats"),
        (TURNS + TURNS, "drops or repeats"),
        (TURNS.replace("messages", "messages[-4:]"), "drops or repeats"),
        (TURNS.replace("m.content", "m.content | tojson"), "rewrites the text"),
        (TURNS.replace("m.content", "m.content | e"), "rewrites the text"),
        ("{{ raise_exception('only speech') }}", "only speech"),
        ("{{ messages + 1 }}", "concatenate"),
        ("{% if %}", "Expected an expression"),
    ],
)
def test_what_cannot_be_rendered_rightly_is_refused_with_the_cause(source, cause):
    with pytest.raises(HabitError, match=f"chat template: .*{cause}"):
        template_of(source)
