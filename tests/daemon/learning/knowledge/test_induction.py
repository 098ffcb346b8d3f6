import math
import random

import numpy as np
import pytest

from habitd.daemon.fields import text_of
from habitd.daemon.learning.knowledge.induction import (
    Inducer,
    evidence,
    missed_effects,
    round_between,
)
from habitd.daemon.outputs.actions import tool_format
from habitd.daemon.outputs.label import LabelFormat
from habitd.daemon.rules.conditions import Checker
from habitd.store.experience import Memory
from habitd.store.outputs import Output
from habitd.store.records import ToolSpec

LABELS = LabelFormat(None)
THINGS = ["bolts", "nuts", "glue", "tape", "wire", "paint", "nails", "rope"]


def best(answers, failed, format=LABELS, wrong=None):
    """The first view's rule for the failed input."""
    examples = {t: Memory(n, t, t, Output.of(a)) for n, (t, a) in enumerate(answers.items())}
    inducer, task = Inducer([*examples.values()], format, Checker(None)), examples[failed]
    effects = missed_effects(task, wrong and Output.of(wrong), format)
    found = [one for effect in effects for one in inducer.findings(task, effect)]
    return str(found[0].rule) if found else None


def test_evidence():
    obeying, holding = np.array([5.0, 9, 2, 8]), np.array([5.0, 10, 2, 10])
    hit, miss = math.log(0.95 / 0.1), math.log(0.05 / 0.9)
    expected = [5 * hit - 4, 9 * hit + miss - 4, -math.inf, -math.inf]
    assert evidence(obeying, holding, 0.1, 1) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("low", "high", "limit"),
    [(470, 530, 500), (341, 352, 350), (9, 10, 9), (0, 0.3, 0), (-7, -2, -4), (0.21, 0.29, 0.25)],
)
def test_a_limit_is_round(low, high, limit):
    assert round_between(low, high) == limit


@pytest.mark.parametrize(
    ("label", "failed", "rule"),
    [
        (lambda n: n > 500, 680, 'If the input has an amount over 500: choose "boss"'),
        (lambda n: n < 100, 32, 'If the input has an amount at most 100: choose "boss"'),
        (lambda n: n // 8 % 8 == 2, 16, 'If the input has "glue": choose "boss"'),
        (
            lambda n: n // 8 % 8 == 2 and n > 310,
            656,
            'If the input has "glue" and the input has an amount over 310: choose "boss"',
        ),
    ],
)
def test_it_finds_limits_words_and_pairs(label, failed, rule):
    def text(n):
        return f"{THINGS[n // 8 % 8]} for {n} euros"

    answers = {text(n): "boss" if label(n) else "desk" for n in range(8, 800, 8)}
    assert best(answers, text(failed)) == rule


def test_it_finds_an_exception():
    answers = {f"{thing} order {n}x": "desk" for thing in THINGS for n in range(8)}
    answers |= {f"glue order {n}x": "boss" for n in range(8)}
    answers |= {f"glue sample order {n}x": "desk" for n in range(3)}
    assert best(answers, "glue order 0x").startswith(
        'If the input has "glue" and the input does not have "sample"'
    )


def test_a_field_has_its_own_words_and_numbers():
    def text(n):
        return text_of({"stars": n % 5 + 1, "size": n, "note": THINGS[n % 8]})

    answers = {text(n): "call" if n % 5 < 1 else "skip" for n in range(40)}
    assert best(answers, text(5)) == 'If the field "stars" has a number at most 1: choose "call"'


def test_an_argument_is_set_only_if_the_input_does_not_give_it():
    properties = {name: {"type": "string"} for name in ("item", "speed")}
    tools = tool_format([ToolSpec(name="buy", parameters={"properties": properties})])

    def call(item, speed):
        return {"name": "buy", "arguments": {"item": item, "speed": speed}}

    answers = {
        f"{verb} {thing}": call(thing, "express" if thing == "glue" else "slow")
        for thing in THINGS
        for verb in ("buy", "order", "fetch", "bring", "find")
    }
    found = best(answers, "buy glue", tools, wrong=call("tape", "slow"))
    assert found == 'If the input has "glue": set "speed" of "buy" to "express"'


def test_random_answers_seldom_give_a_rule():
    rng = random.Random(0)
    texts = [f"{' '.join(rng.sample(THINGS, 3))} for {n + 1} euros" for n in range(100)]
    answers = {text: rng.choice("abcd") for text in texts}
    assert sum(bool(best(answers, text)) for text in texts[:40]) <= 2
