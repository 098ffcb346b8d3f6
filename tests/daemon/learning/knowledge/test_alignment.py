from habitd.daemon.learning.knowledge.alignment import find

OTHERS = [
    ("list the big orders", "SELECT id FROM orders WHERE total > 100"),
    ("count big orders of bolts", "SELECT count(*) FROM orders WHERE total > 100 AND item = '...'"),
    ("list the orders of nuts", "SELECT id FROM orders WHERE item = '...'"),
    ("list the customers", "SELECT name FROM customers"),
]


def test_the_part_and_its_words_are_those_that_other_tasks_share():
    task = (
        "list the big orders of bolts",
        "SELECT id FROM orders WHERE item = '...' AND total > 100",
    )
    mistake = find(task, "select id from orders where item = '...'", ["bolts"], OTHERS)
    assert (mistake.part, mistake.phrases) == ("total > 100", ["big", "big orders"])


def test_no_value_is_a_phrase_and_no_blank_is_advice():
    mistake = find(
        ("price of bolts", "SELECT price WHERE item = '...'"), "SELECT price", ["bolts"], []
    )
    assert mistake.part == "WHERE item ="
    assert set(mistake.phrases) == {"price", "of", "price of"}


def test_a_wrong_value_alone_teaches_nothing():
    assert find(OTHERS[2], OTHERS[2][1], ["nuts"], OTHERS) is None
