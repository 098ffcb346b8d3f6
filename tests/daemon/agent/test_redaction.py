import pytest

from habitd.daemon.agent.redaction import Redactor
from habitd.store.experience import Memory
from habitd.store.outputs import Output, Text
from tests.support.driving import add, ask, teach, train

REPLIES = {
    f"My order {order} is late. Thanks, {name}": (
        f"Hi {name}, I'm checking order {order}. Call us on 0800 123 456."
    )
    for order, name in {2210: "Anna", 3347: "Tom", 4484: "Priya", 5621: "Luis"}.items()
}
REPLY = next(iter(REPLIES.values()))
FACTS = {
    "Do you ship to Canada?": "Yes, we ship to Canada and Mexico in 10 days.",
    "Are you open on Sunday?": "We are closed on Sunday.",
    "what is the extension of sales": "Their extension is 4412, from 9 on.",
    "what is the extension of billing": "Their extension is 4413, from 9 on.",
    "When was the shop founded?": "Rosa Marsh founded it in 1987.",
    "可以退货吗？": "可以退货，期限是30天。",  # noqa: RUF001
}


def redactor(examples, known=""):
    pairs = enumerate(examples.items())
    return Redactor([Memory(n, "t", text, Output.of(said)) for n, (text, said) in pairs], known)


@pytest.mark.parametrize(
    ("input", "answer", "redacted"),
    [
        ("Where is #AB-2210?", "I'm checking order #AB-2210.", "I'm checking order."),
        ("hi, it's anna, where is it?", "Dear Anna, it is on its way.", "Dear, it is on its way."),
        ("Is it late?\nTom", "It is. Thanks for asking, Tom.", "It is. Thanks for asking."),
        ("Can you send it to 12 Elm Street?", "Yes. It goes to 12 Elm Street.", "Yes."),
        ("Write to a.berg@example.org", "Done, see A.Berg@example.org.", "Done."),
        ("ring 06 12 34 56 78", "We will ring 0612345678 today.", "We will ring today."),
        ("Is 2210 out?", "Hi Ivy, 2210 has the code ZX99817.", "Hi has the code."),
        ("send 2210 to 12 elm street", "Yes. It goes to 12 elm street.", "Yes."),
        ("Ich wohne in der Hauptstraße 5.", "Es geht an Hauptstraße 5. Danke!", "Danke!"),
        ("Это Ирина, заказ 2210", "Ирина, проверяю заказ 2210.", "проверяю заказ."),
        ("我是王伟。订单2210没到", "王伟。正在查询2210", "正在查询"),
        ("أنا سمير، رقم ٢٢١٠", "مرحبا سمير، سنتصل بخصوص ٢٢١٠", "سنتصل بخصوص"),
    ],
)
def test_an_examples_own_details_are_removed_unless_the_task_has_them(input, answer, redacted):
    assert redactor({input: answer}).text(answer) == redacted
    assert not redactor({input: answer}, known=input).finds(Text(answer))


def test_what_examples_share_or_state_as_a_fact_stays():
    both = redactor(REPLIES | FACTS)
    assert both.text(REPLY) == "Hi, I'm checking order. Call us on 0800 123 456."
    assert [both.text(fact) for fact in FACTS.values()] == [*FACTS.values()]


@pytest.mark.parametrize(
    ("input", "fact"),
    [
        ("The router shows error 651, what now?", "Open 192.168.0.1 in a browser and press OK."),
        (
            "I bought it in 2024, how do I reach you?",
            "You can call us at any time on 0800 123 456.",
        ),
        ("wifi password? Thanks, Anna", "Hi Anna, the wifi password is 88442211 for all guests."),
        ("Fehler 651, was nun?", "Schreiben Sie bitte an hilfe@example.org."),
    ],
)
def test_a_fact_stays_though_its_input_was_personal(input, fact):
    assert redactor({input: fact}).text(fact) == fact.replace(" Anna", "")


def test_a_number_that_differs_between_personal_answers_is_private():
    codes = {
        "Is 2210 out?": "Its tracking code is ZX99817.",
        "Is 3347 out?": "Its code is ZX51200.",
    }
    assert redactor(codes).text("Its tracking code is ZX99817.") == "Its tracking code is."


def test_a_short_number_or_a_greeted_word_is_free_elsewhere():
    examples = {"Order 2210, to 5 Elm Street": "Hi Rose, it goes to 5 Elm Street."}
    assert not redactor(examples).finds(Text("We send the rose in 5 days."))


def test_an_unknown_number_is_private_where_examples_quote_theirs():
    assert redactor(REPLIES).text("See order 9999 by 2031.") == "See order by 2031."


def test_the_strings_of_json_are_redacted():
    answer = {"to": ["Anna Berg"], "urgent": True, "reply": "I'm checking order 2210."}
    found = redactor({"Order 2210 is late, says Anna Berg": answer}).output(Output.of(answer))
    assert found.value == {"to": [""], "urgent": True, "reply": "I'm checking order."}


@pytest.fixture
def _copying(models):
    """The model repeats the last example's answer."""
    models.policy.script = lambda prompt: [prompt.split("assistant:")[-2].partition("</s>")[0]]


@pytest.mark.usefixtures("_copying")
async def test_a_reply_that_copies_anothers_details_is_written_again(core, models):
    await teach(core, REPLIES)
    result = await ask(core, "My order is late.")
    assert result["output"] == "Hi, I'm checking order. Call us on 0800 123 456."
    assert not any(word in models.policy.last_prompt for word in ("Anna", "2210", "Tom", "3347"))


@pytest.mark.parametrize("source", ["input", "note"])
async def test_a_detail_of_the_input_or_a_note_costs_no_second_answer(core, models, source):
    await teach(core, REPLIES)
    models.policy.says, input = [REPLY], "Anna says that her order 2210 is late."
    if source == "note":
        await add(core, input)
        input = "She says that her order is late."
    assert (await ask(core, input))["output"] == REPLY
    assert len(models.policy.requests) == 1


async def test_the_base_model_answers_if_the_adapter_knows_a_detail_by_heart(core, models):
    models.teaches = REPLY
    await teach(core, {f"Anna asks {'why ' * n}order 2210 is late": REPLY for n in range(1, 60)})
    assert (await train(core)).promoted
    await teach(core, REPLIES)
    assert (await ask(core, "My order is late. Thanks"))["output"] == "no idea"
