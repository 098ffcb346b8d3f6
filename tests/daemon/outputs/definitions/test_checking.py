import pytest

from habitd.daemon.outputs.base import Invalid
from habitd.daemon.outputs.definitions import check
from habitd.daemon.outputs.sql import SqlFormat
from habitd.store.definitions import Definition

SOUND = {"terms": ["revenue"], "tables": ["orders"], "measure": "SUM(orders.amount)"}


@pytest.mark.parametrize("connected", [True, False])
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"terms": []}, "needs terms"),
        ({"terms": ["?"]}, "needs terms"),
        ({"tables": []}, "needs a table"),
        ({"measure": None}, "a measure or a filter"),
        ({"measure": "1; DROP TABLE orders"}, "several statements"),
        ({"measure": "amount INTO copy"}, "INTO"),
        ({"measure": "amount FROM orders"}, "not one SQL expression"),
        ({"measure": "amount, id"}, "not one SQL expression"),
        ({"measure": "1 UNION SELECT 2"}, "not one SQL expression"),
        ({"filters": ["1) OR (1"]}, "not one SQL expression"),
        ({"filters": [""]}, "not one SQL expression"),
        ({"filters": ["id IN (DELETE FROM orders RETURNING id)"]}, "DELETE"),
        ({"filters": ["COUNT(*) > 1"]}, "aggregates"),
        ({"joins": ["amount > 1"]}, "must equate"),
    ],
)
def test_a_part_is_one_expression_that_reads(format, connected, change, cause):
    format = format if connected else SqlFormat(None)
    check(Definition(**SOUND), format)
    with pytest.raises(Invalid, match=cause):
        check(Definition(**SOUND | change), format)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"tables": ["order"]}, 'did you mean "orders"'),
        ({"measure": "SUM(orders.amout)"}, 'did you mean "orders.amount"'),
        ({"measure": "TALLY(amount)"}, "no such function"),
        ({"filters": ["customers.closed = 0"]}, "unknown column"),
    ],
)
def test_its_names_must_exist(format, change, cause):
    with pytest.raises(Invalid, match=cause):
        check(Definition(**SOUND | change), format)
