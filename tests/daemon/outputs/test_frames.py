import math

import numpy as np
import pytest

from habitd.daemon.outputs.frames import Frame, Inventory, align
from habitd.daemon.outputs.tagging import Scores, best_frames


def quoted(text, **fields):
    return {name: text[slice(*span)] for name, span in align(text, fields).items()}


@pytest.mark.parametrize(
    ("text", "fields", "quotes"),
    [
        ("Play Jazz", {"genre": "jazz"}, {"genre": "Jazz"}),
        ("auf 20,5 Grad", {"to": 20.5}, {"to": "20,5"}),
        ("set it to 20", {"to": 20.0}, {"to": "20"}),
        ("set it to 15", {"to": 5}, {}),
        ("Wohnzimmerlicht an", {"area": "Wohnzimmer"}, {"area": "Wohnzimmer"}),
        ("the bacon", {"state": "on"}, {}),
        ("打开客厅的灯", {"area": "客厅"}, {"area": "客厅"}),
        ("it is true", {"on": True, "all": ["it"], "none": None, "empty": ""}, {}),
        ("a (b) c", {"x": "(b)"}, {"x": "(b)"}),
    ],
)
def test_a_value_is_found_where_the_input_quotes_it(text, fields, quotes):
    assert quoted(text, **fields) == quotes


def test_the_longer_value_is_placed_first_and_none_overlap():
    spans = align("7 pm for 7", {"people": "7", "time": "7 pm"})
    assert spans == {"time": (0, 4), "people": (9, 10)}


def slot(*examples):
    return Inventory.of([(text, Frame("", {"x": value})) for text, value in examples]).slots["x"]


def test_a_quote_becomes_a_value_as_the_examples_do():
    assert slot(("Play Jazz", "jazz"), ("play Rock", "rock")).value("Blues") == "blues"
    assert slot(("Play Jazz", "Jazz"), ("play rock", "rock")).value("JAZZ") == "JAZZ"
    named = slot(("the tv", "TV"), ("the lamp", "lamp"), ("the Fan", "Fan"))
    assert (named.value("Tv"), named.value("oven")) == ("TV", "oven")
    number = slot(("to 20", 20))
    assert [number.value(quote) for quote in ("7", "7,5", "seven", "inf")] == [7, 7.5, None, None]
    assert [number.value(quote) for quote in ("1,000", "2.500", "0.125")] == [None, None, 0.125]
    assert number.value("123456789012345678") == 123456789012345678
    assert slot(("code 20", "20")).value("007") == "007"


def test_of_many_implied_values_only_the_repeated_are_classes():
    assert slot(("a", True), ("b", False)).implied == (True, False)
    dates = [("tomorrow", f"2026-01-{day}") for day in (*range(10, 30), 10)]
    assert slot(*dates).implied == ("2026-01-10",)
    assert slot(*dates[:6]).implied == ()
    assert slot(("to 20", 20)).implied is None


INVENTORY = Inventory.of(
    [
        ("play jazz", Frame("play", {"genre": "jazz"})),
        ("hall light on", Frame("switch", {"area": "hall", "on": True})),
    ]
)
OUTSIDE, GENRE, MORE_GENRE, AREA = range(4)


def frames(pieces, tags, choices, on=(1, 0, 0)):
    """`tags` has each piece's probabilities, and `on` those of none, other and true."""
    ends = np.cumsum([len(piece) for piece in pieces]).tolist()
    spans = [(end - len(piece.strip()), end) for piece, end in zip(pieces, ends, strict=True)]
    tags_TK = np.array([[one.get(tag, 0) for tag in range(INVENTORY.tags)] for one in tags])
    scores = Scores(
        "".join(pieces), spans, np.log(np.add([0, 0, *on], 1e-9)), np.log(tags_TK + 1e-9)
    )
    allowed = {"play": ["genre"], "switch": ["area", "on"]}
    return best_frames(INVENTORY, scores, {k: math.log(p) for k, p in choices.items()}, allowed)


def test_a_frames_probability_is_its_share_of_the_valid_ones():
    tags = [{OUTSIDE: 1}, {GENRE: 1}, {MORE_GENRE: 0.75, OUTSIDE: 0.25}]
    first, second, *_ = frames(["play", " free", " jazz"], tags, {"play": 1})
    assert first == (Frame("play", {"genre": "free jazz"}), pytest.approx(0.75))
    assert second == (Frame("play", {"genre": "free"}), pytest.approx(0.25))


def test_a_field_has_one_span_of_whole_words():
    tags = [{GENRE: 0.6, OUTSIDE: 0.4}, {OUTSIDE: 1}, {GENRE: 0.9, OUTSIDE: 0.1}]
    tags.append({OUTSIDE: 0.7, MORE_GENRE: 0.3})
    [(best, _), *_] = frames(["rock", " or", " be", "bop"], tags, {"play": 1})
    assert best == Frame("play", {"genre": "bebop"})


def test_the_tags_are_evidence_for_the_tool():
    tags = [{AREA: 0.95, OUTSIDE: 0.05}]
    [(best, _), *_] = frames(["attic"], tags, {"play": 0.6, "switch": 0.4}, on=(0.1, 0, 0.9))
    assert best == Frame("switch", {"area": "attic", "on": True})


def test_a_value_that_it_cannot_give_takes_probability_from_those_that_it_can():
    found = frames(["dim"], [{OUTSIDE: 1}], {"switch": 1}, on=(0.1, 0.8, 0.1))
    assert found[0] == (None, pytest.approx(0.8))


def test_a_quote_that_is_no_number_is_not_just_left_out():
    inventory = Inventory.of([("to 20", Frame("", {"level": 20}))])
    scores = Scores("twenty", [(0, 6)], np.zeros(1), np.log([[0.05, 0.95, 1e-9]]))
    assert best_frames(inventory, scores, {"": 0}, {"": None})[0] == (None, pytest.approx(0.95))
