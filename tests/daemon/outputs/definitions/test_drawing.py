import pytest

from habitd.daemon.outputs.definitions import define
from habitd.daemon.outputs.sql import SqlFormat

JOINED = "FROM orders o JOIN customers c ON c.id = o.buyer"
EUROS = "SUM(orders.amount) / 100.0"
REVENUE = f"{EUROS} where orders.status <> 'refunded'"
IN_AUSTRIA = (
    f"SELECT SUM(amount) / 100.0 {JOINED} WHERE status != 'refunded' AND country = 'Austria'"
)
REGULARS = (
    '"regular" means the rows of customers where customers.id IN'
    " (SELECT orders.buyer FROM orders GROUP BY orders.buyer HAVING COUNT(*) >= 5)"
)


def drawn(*arguments):
    return [str(definition) for definition in define(*arguments)]


@pytest.mark.parametrize(
    ("comment", "question", "term"),
    [
        ("Revenue is the sum of orders, without refunds", "Revenue in Austria?", "revenue"),
        ("Exclude refunds; amounts are cents", "What was our revenue in Austria?", "revenue"),
        ("Amounts are cents. No refunds!", "Total amount of net sales in austria", "net sales"),
        ("No, by 'takings' I mean euros, less refunds", "Takings from Austria", "takings"),
        ("When I say turnover, leave out refunds", "Turnover in Austria", "turnover"),
        ("Revenue for Austria should exclude refunds", "Revenue for Austria", "revenue"),
        (
            "Umsatz heisst Summe ohne Erstattungen",
            "Wie hoch ist der Umsatz in Österreich?",
            "umsatz",
        ),
        ("Ohne Erstattungen, und Beträge sind Cent", "Umsatz aus Österreich", "umsatz"),
    ],
)
def test_the_questions_own_filter_stays_out_of_a_measure(format, comment, question, term):
    wrong = "SELECT SUM(amount) FROM orders"
    assert drawn(comment, question, wrong, IN_AUSTRIA, format) == [f'"{term}" means {REVENUE}']


@pytest.mark.parametrize(
    ("comment", "question", "corrected", "meant"),
    [
        (
            "Revenue or sales means paid orders, in euros",
            "Sales per country last month",
            f'SELECT country, SUM(amount) / 100.0 AS s {JOINED} WHERE status = "paid"'
            " AND placed >= date('now', '-1 month') GROUP BY 1",
            f'"revenue" or "sales" means {EUROS} where orders.status = \'paid\'',
        ),
        (
            "an active customer is one who isn't closed and has logged in at least 3 times",
            "Average logins of the top 3 active customers in France",
            "SELECT AVG(logins) FROM customers WHERE closed = 0 AND logins >= 3"
            " AND country = 'France'",
            '"active customer" or "active" means the rows of customers'
            " where customers.closed = 0 and customers.logins >= 3",
        ),
        (
            "DACH means Germany and Austria",
            "Units sold in DACH",
            f"SELECT SUM(quantity) {JOINED} WHERE c.country IN ('Germany', 'Austria')",
            '"dach" means the rows of customers'
            " where customers.country IN ('Germany', 'Austria')",
        ),
        (
            "Margin is what is left of the price after the cost",
            "Average margin of toys",
            "SELECT AVG(price - cost) FROM products WHERE category = 'toys'",
            '"margin" means products.price - products.cost',
        ),
        (
            "Basket size is the average quantity of paid orders",
            "What is the basket size?",
            "SELECT AVG(quantity) FROM orders WHERE status = 'paid'",
            "\"basket size\" means AVG(orders.quantity) where orders.status = 'paid'",
        ),
        (
            "A regular is someone with five orders or more",
            "How many regulars are there?",
            "SELECT COUNT(*) FROM (SELECT buyer, COUNT(*) n FROM orders"
            " GROUP BY buyer HAVING n >= 5)",
            REGULARS,
        ),
        (
            "Ladenhüter sind Produkte ohne Bestellung",
            "Welche Ladenhüter haben wir?",
            "SELECT name FROM products p WHERE NOT EXISTS (SELECT 1 FROM orders"
            " WHERE product_id = p.id)",
            '"ladenhüter" means the rows of products'
            " where NOT EXISTS(SELECT 1 FROM orders WHERE product_id = products.id)",
        ),
        (
            "Never count closed accounts",
            "How many customers are in France?",
            "SELECT COUNT(*) FROM customers WHERE country = 'France' AND NOT closed",
            '"customers" means the rows of customers where NOT customers.closed',
        ),
        (
            "Reach is the number of distinct buyers",
            "What is our reach in 2025?",
            "SELECT COUNT(DISTINCT buyer) FROM orders WHERE placed LIKE '2025%'",
            '"reach" means COUNT(DISTINCT orders.buyer)',
        ),
    ],
)
def test_a_definition_is_drawn_from_the_corrected_query(
    format, comment, question, corrected, meant
):
    assert drawn(comment, question, None, corrected, format) == [meant]


@pytest.mark.parametrize(
    ("comment", "meant"),
    [
        ("revenue = SUM(amount)/100.0 where status != 'refunded'", REVENUE),
        ("Revenue is the sum of amount divided by 100 where status is not 'refunded'", REVENUE),
        ("By bulk order we mean quantity >= 7.", "orders.quantity >= 7"),
        ("A bulk order is an order with a quantity of 7 or more", "orders.quantity >= 7"),
        ("Slow orders are those with more than 5 ship days", "orders.ship_days > 5"),
        ("An order is slow if ship_days is over 5", "orders.ship_days > 5"),
        ("A late order takes more than 5 days to ship", "orders.ship_days > 5"),
        ("Ein Stammkunde hat mindestens 8 Logins.", "customers.logins >= 8"),
        ("Knapp heißt stock unter 5", "products.stock < 5"),
        ("Margin is price minus cost", "products.price - products.cost"),
        (
            "Key account: plan = 'pro' or logins > 9",
            "customers.plan = 'pro' OR customers.logins > 9",
        ),
    ],
)
def test_a_comment_that_spells_it_out_needs_no_query(format, comment, meant):
    [definition] = drawn(comment, "Anything", None, None, format)
    assert definition.endswith(f" {meant}")


@pytest.mark.parametrize(
    ("comment", "corrected"),
    [
        ("Revenue is important to us", None),
        ("Revenue is amount > 5; DROP TABLE orders", "DROP TABLE orders"),
        ("Revenue = SUM(gone)", "SELECT ("),
        ("Wrong!", "SELECT SUM(amount) FROM orders"),
        ("That is the wrong table", "SELECT name FROM customers WHERE country = 'Austria'"),
        ("", "SELECT 1"),
    ],
)
def test_what_defines_nothing_gives_nothing(format, comment, corrected):
    found = define(comment, "Revenue in Austria", None, corrected, format)
    assert [one.filters for one in found] == [("orders.amount > 5",)] * ("> 5" in comment)


@pytest.mark.parametrize(
    ("comment", "meant"),
    [
        ("Exclude refunds; amounts are cents", [f'"revenue" means {REVENUE}']),
        ("Amounts are in cents, and refunds don't count", [f'"revenue" means {REVENUE}']),
        (
            "Revenue is the sum of paid orders, without refunds",
            ["\"revenue\" means SUM(orders.amount) where orders.status = 'paid'"],
        ),
        (
            "Revenue counts only toys",
            ["\"revenue\" means SUM(orders.amount) where products.category = 'toys'"],
        ),
        ("Revenue is what matters most", []),
    ],
)
def test_a_comment_that_names_values_amends_the_wrong_query(format, comment, meant):
    wrong = f"SELECT SUM(amount) {JOINED} WHERE country = 'Austria'"
    assert drawn(comment, "Revenue in Austria", wrong, None, format) == meant


def test_a_definition_needs_no_database():
    corrected = "SELECT SUM(amount) / 100.0 FROM orders WHERE status != 'refunded' AND year = 2025"
    found = drawn("Revenue excludes refunds", "Revenue in 2025", None, corrected, SqlFormat(None))
    assert found == [f'"revenue" means {REVENUE}']
