import itertools
import random
import sqlite3
from contextlib import closing

import pytest

from habitd.daemon.environments.sqlite.analogies import analogies, in_style_of
from habitd.daemon.environments.sqlite.nesting import nested
from habitd.daemon.environments.sqlite.questions import questions
from habitd.daemon.environments.sqlite.survey import survey
from habitd.daemon.outputs.sql import Database
from habitd.store.experience import Memory
from habitd.store.outputs import Text

ADULTS = "FROM customers WHERE age > 17"
NAMES = "SELECT name FROM customers WHERE name != 'max(credit)'"


@pytest.fixture
def database(tmp_path):
    with closing(sqlite3.connect(tmp_path / "db")) as db:
        db.executescript(
            """
            CREATE TABLE customers (id, name, age, credit, photo);
            INSERT INTO customers VALUES (1, 'O''Neil', 30, 5, x'00'), (2, 'max {0}', 40, 2, x'01');
            CREATE TABLE "order" (id, customer_id, "unit price");
            INSERT INTO "order" VALUES (1, 1, 10), (2, 1, 20), (3, 2, 5), (4, 2, 5);
            CREATE TABLE empty (anything);
            """
        )
    return Database(tmp_path / "db")


def test_every_question_about_a_schema_has_a_query_that_answers_it(database):
    answers = {text: database.run(query, 9)[1] for text, query in questions(survey(database))}
    assert all(answers.values()) and not any("photo" in text for text in answers)
    assert answers["what is the oldest customer"] == [("max {0}",)]
    assert answers["what is the largest unit price of any order"] == [(20,)]
    totals = {"O'Neil": [(30,)], "max {0}": [(10,)]}
    asked = "what is the total unit price of the orders of "
    [name] = [text.removeprefix(asked) for text in answers if text.startswith(asked)]
    assert answers[asked + name] == totals[name]


@pytest.mark.parametrize(
    ("question", "query", "expected"),
    [
        (
            "who has the highest credit",
            f"{NAMES} ORDER BY credit DESC LIMIT 1",
            {
                "who has the lowest credit": f"{NAMES} ORDER BY credit LIMIT 1",
                "who has the highest age": f"{NAMES} ORDER BY age DESC LIMIT 1",
                "who has the lowest age": f"{NAMES} ORDER BY age LIMIT 1",
            },
        ),
        (
            "which users are of age",
            f"SELECT id {ADULTS}",
            {"how many users are of age": f"SELECT COUNT(DISTINCT id) {ADULTS}"},
        ),
        ("the highest", "SELECT id FROM customers ORDER BY age DESC, id LIMIT 1", {}),
        ("the cheapest of the largest", "SELECT MAX(id) FROM customers", {}),
        ("the age of Bo in years", "SELECT age FROM customers WHERE name = 'Bo'", {}),
        ("who has at least one", "SELECT MIN(id) FROM customers", {}),
        ("the oldest of the best", "SELECT MAX(age) FROM customers", {}),
    ],
)
def test_an_analogy_changes_the_question_and_the_query_together(
    database, question, query, expected
):
    assert dict(analogies(question, query, survey(database))) == expected


def test_the_owners_capitals_are_kept_out_of_literals():
    assert (
        in_style_of(["SELECT A FROM B"], "select a where b = 'it''s'")
        == "SELECT A WHERE B = 'it''s'"
    )
    assert in_style_of(["SELECT a FROM b"], "SELECT a") == "SELECT a"


def test_a_question_takes_the_place_of_a_value(database):
    inner = "SELECT name FROM customers WHERE age = (SELECT MAX(age) FROM customers)"
    memories = [
        Memory(
            1,
            "1",
            "what is the credit of O'Neil?",
            Text("SELECT credit FROM customers WHERE name = 'O''Neil'"),
        ),
        Memory(2, "2", "Which customer has the greatest age?", Text(inner)),
    ]

    def made(depth):
        tries = itertools.islice(nested(memories, survey(database), depth, random.Random(0)), 5)
        return {one[:2] for one in tries if one}

    asked = "what is the credit of the customer with the greatest age?"
    assert made(3) == {(asked, f"SELECT credit FROM customers WHERE name IN ({inner})")}
    assert made(2) == set()
