import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from habitd.daemon.outputs.definitions import apply
from habitd.daemon.outputs.sql import tokens
from habitd.store.definitions import Definition

REVENUE = Definition(
    terms=("revenue",),
    tables=("orders",),
    measure="SUM(orders.amount) / 100.0",
    filters=("orders.status <> 'refunded'",),
)
MARGIN = Definition(terms=("margin",), tables=("products",), measure="price - cost")
ACTIVE = Definition(
    terms=("active customer", "active"),
    tables=("customers",),
    filters=("customers.closed = 0", "customers.logins >= 3"),
)
NEW = Definition(terms=("new order", "new"), tables=("orders",), filters=("status = 'open'",))
LOW = Definition(terms=("low stock", "low"), tables=("products",), filters=("stock < 9",))
OFTEN = "(SELECT buyer FROM orders GROUP BY buyer HAVING COUNT(*) >= 5)"
REGULAR = Definition(terms=("regular",), tables=("customers",), filters=(f"id IN {OFTEN}",))

EUROS, KEPT, LIVE = "SUM(amount) / 100.0", "status <> 'refunded'", "closed = 0 AND logins >= 3"
BOTH = "orders JOIN customers ON customers.id = buyer"
TOTAL = f"SELECT {EUROS} FROM orders WHERE {KEPT}"
BY_COUNTRY = f"FROM {BOTH} WHERE {KEPT} GROUP BY country"
BEST = f"SELECT country {BY_COUNTRY} ORDER BY SUM(amount) DESC LIMIT 1"
LARGE = f"SELECT name FROM {BOTH} WHERE {KEPT} GROUP BY name HAVING {EUROS} > 500"
COUNT = "SELECT COUNT(*) FROM"

# Each case is a question, the model's query, and a query with the right result.
CASES = {
    REVENUE: [
        ("Total revenue", "SELECT SUM(amount) FROM orders;", TOTAL),
        ("Total revenue", f"{COUNT} orders", TOTAL),
        ("Total revenue", "SELECT revenue FROM orders", TOTAL),
        ("Total revenue", "SELECT * FROM revenue", TOTAL),
        ("Total revenue", "SELECT SUM(price * stock) FROM products", TOTAL),
        ("Total revenue", "SELECT SUM(amount) FROM orders WHERE status = 'paid'", TOTAL),
        ("Total revenue", f"{TOTAL} AND placed LIKE '2025%'", TOTAL),
        ("Revenue without refunds", f"SELECT {EUROS} FROM orders WHERE status = 'refunded'", TOTAL),
        (
            "Revenue of open orders",
            "SELECT SUM(o.amount) AS r FROM orders o WHERE o.status = 'open'",
            f"{TOTAL} AND status = 'open'",
        ),
        (
            "Revenue from orders over 100 euros in March",
            "SELECT SUM(amount) FROM orders WHERE amount > 10000 AND strftime('%m', placed) = '03'",
            f"{TOTAL} AND amount > 10000 AND placed LIKE '%-03-%'",
        ),
        (
            "Revenue in France or Austria",
            "SELECT SUM(amount) FROM orders WHERE country = 'France' OR country = 'Austria'",
            f"SELECT {EUROS} FROM {BOTH} WHERE {KEPT} AND country IN ('France', 'Austria')",
        ),
        (
            "Revenue per country",
            "SELECT country, SUM(revenue) FROM customers GROUP BY country",
            f"SELECT country, {EUROS} {BY_COUNTRY}",
        ),
        (
            "Revenue per country",
            "SELECT country, amount FROM orders o JOIN customers c ON c.id = o.id",
            f"SELECT country, {EUROS} {BY_COUNTRY}",
        ),
        (
            "Number of orders and revenue per country",
            f"SELECT country, COUNT(*), ROUND(SUM(amount)) FROM {BOTH} GROUP BY 1",
            f"SELECT country, COUNT(*), ROUND({EUROS}) {BY_COUNTRY}",
        ),
        (
            "Country with most revenue",
            f"SELECT country FROM {BOTH} ORDER BY amount DESC LIMIT 1",
            BEST,
        ),
        (
            "Which country has the highest revenue?",
            f"SELECT country FROM {BOTH} WHERE amount = (SELECT MAX(amount) FROM orders)",
            BEST,
        ),
        (
            "Top 2 countries by revenue",
            f"SELECT country, COUNT(*) n FROM {BOTH} GROUP BY country ORDER BY n DESC LIMIT 2",
            f"SELECT country, {EUROS} {BY_COUNTRY} ORDER BY 2 DESC LIMIT 2",
        ),
        ("Customers with revenue over 500", f"SELECT name FROM {BOTH} WHERE amount > 500", LARGE),
        (
            "Customers with more than 500 euros of revenue",
            f"SELECT name FROM {BOTH} GROUP BY name HAVING SUM(amount) > 500",
            LARGE,
        ),
        (
            "Average revenue per order",
            "SELECT AVG(amount) FROM orders",
            f"SELECT AVG(amount) / 100.0 FROM orders WHERE {KEPT}",
        ),
        (
            "Average revenue of a buyer",
            "WITH t AS (SELECT SUM(amount) s FROM orders GROUP BY buyer) SELECT AVG(s) FROM t",
            f"SELECT AVG(s) FROM (SELECT {EUROS} s FROM orders WHERE {KEPT} GROUP BY buyer)",
        ),
        (
            "Revenue of the first product",
            "SELECT SUM(amount) FROM orders WHERE product_id = (SELECT MIN(id) FROM products)",
            f"{TOTAL} AND product_id = 1",
        ),
    ],
    MARGIN: [
        (
            "Average margin",
            "SELECT AVG(price) FROM products",
            "SELECT AVG(price - cost) FROM products",
        ),
        (
            "Name, price and margin of each product",
            "SELECT name, price, cost FROM products",
            "SELECT name, price, price - cost FROM products",
        ),
        (
            "How many products have a margin over 5000?",
            f"{COUNT} products WHERE margin > 5000",
            f"{COUNT} products WHERE price - cost > 5000",
        ),
    ],
    ACTIVE: [
        (
            "Count the customers on the pro plan that are active",
            f"{COUNT} {BOTH} WHERE plan = 'pro' AND status = 'active'",
            f"{COUNT} customers WHERE plan = 'pro' AND {LIVE}",
        ),
        ("Count active customers", f"{COUNT} customers", f"{COUNT} customers WHERE {LIVE}"),
        (
            "Which pro customers are active?",
            "SELECT name FROM customers WHERE plan = 'pro' AND status = 'active' AND closed = 1",
            f"SELECT name FROM customers WHERE plan = 'pro' AND {LIVE}",
        ),
        (
            "Average logins of active customers",
            "SELECT AVG(logins) FROM customers WHERE logins > 0 AND plan = 'pro'",
            f"SELECT AVG(logins) FROM customers WHERE {LIVE}",
        ),
        (
            "Active customers with under 8 logins",
            "SELECT name FROM customers WHERE logins < 8",
            f"SELECT name FROM customers WHERE logins < 8 AND {LIVE}",
        ),
        (
            "How many customers are not active?",
            f"{COUNT} customers WHERE {LIVE}",
            f"{COUNT} customers WHERE NOT ({LIVE})",
        ),
        (
            "Order ids of active customers",
            "SELECT id FROM orders",
            f"SELECT orders.id FROM {BOTH} WHERE {LIVE}",
        ),
        (
            "Active customers aus Österreich",
            "SELECT name FROM customers WHERE country = 'Austria'",
            f"SELECT name FROM customers WHERE country = 'Austria' AND {LIVE}",
        ),
    ],
    LOW: [
        (
            "How many toys are low on stock?",
            f"{COUNT} products WHERE stock < 20",
            f"{COUNT} products WHERE stock < 9 AND category = 'toys'",
        ),
    ],
    NEW: [
        (
            "Customers without new orders",
            "SELECT name FROM customers WHERE id NOT IN (SELECT buyer FROM orders)",
            "SELECT name FROM customers WHERE id NOT IN (SELECT buyer FROM orders"
            " WHERE status = 'open')",
        ),
    ],
    REGULAR: [
        (
            "How many regulars are in France?",
            f"{COUNT} {BOTH} WHERE country = 'France' GROUP BY buyer HAVING COUNT(*) > 1",
            f"{COUNT} customers WHERE country = 'France' AND id IN {OFTEN}",
        ),
        ("Orders of regulars", f"{COUNT} orders", f"{COUNT} orders WHERE buyer IN {OFTEN}"),
    ],
}
FLAT = [(definition, *case) for definition, cases in CASES.items() for case in cases]


@pytest.mark.parametrize(("definition", "question", "written", "right"), FLAT)
def test_a_query_takes_the_definition_and_keeps_the_rest(
    database, format, definition, question, written, right
):
    query = apply(definition, question, written, format)
    rows = sorted(database.run(right, 500)[1])
    assert rows and sorted(database.run(query, 500)[1]) == rows, query
    assert apply(definition, question, query, format) == query


def test_two_definitions_compose(database, format):
    query, question = "SELECT SUM(amount) FROM orders", "Revenue from active customers"
    for definition in (REVENUE, ACTIVE, REVENUE):
        query = apply(definition, question, query, format)
    right = f"SELECT {EUROS} FROM {BOTH} WHERE {KEPT} AND {LIVE}"
    assert database.run(query, 9)[1] == database.run(right, 9)[1]


@pytest.mark.parametrize(
    ("definition", "question", "query"),
    [
        (REVENUE, "Revenue", "select sum(amount)/100.0 from orders where status != 'refunded';"),
        (REVENUE, "Revenue", "SELECT place, SUM(amount) FROM nowhere"),
        (REVENUE, "Revenue", "SELECT SUM("),
        (REVENUE, "Revenue", "DELETE FROM orders"),
        (REVENUE, "Revenue", f"SELECT {'(' * 500}1{')' * 500}"),
        (LOW, "Products with a low price", "SELECT name FROM products WHERE price < 3000"),
        (NEW, "How many new products are there?", f"{COUNT} products"),
        (NEW, "Orders from New Zealand", f"{COUNT} {BOTH} WHERE country = 'New Zealand'"),
    ],
)
def test_a_query_stays_as_it_is_if_it_is_right_or_cannot_be_mended(
    format, definition, question, query
):
    assert apply(definition, question, query, format) == query


@settings(deadline=None, max_examples=100)
@given(st.data())
def test_a_damaged_query_stays_as_it_is_or_comes_back_valid(database, format, data):
    definition, question, written, _ = data.draw(st.sampled_from(FLAT))
    parts, others = tokens(written), tokens(data.draw(st.sampled_from(FLAT))[3])
    start = data.draw(st.integers(1, len(parts)))
    parts[start : start + data.draw(st.integers(0, 3))] = others[data.draw(st.integers(0, 30)) :][
        :4
    ]
    if (query := apply(definition, question, " ".join(parts), format)) != " ".join(parts):
        database.run(query, 1)
