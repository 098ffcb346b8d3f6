"""A small shop's database, with foreign keys, amounts in cents and dates."""

import sqlite3
from contextlib import closing

SCRIPT = """
CREATE TABLE customers (id INTEGER PRIMARY KEY, name TEXT, country TEXT, plan TEXT, logins INTEGER,
  closed INTEGER);
CREATE TABLE products (id INTEGER PRIMARY KEY, name TEXT, category TEXT, price INTEGER,
  cost INTEGER, stock INTEGER);
CREATE TABLE orders (id INTEGER PRIMARY KEY, buyer INTEGER REFERENCES customers, product_id INTEGER,
  placed TEXT, status TEXT, quantity INTEGER, amount INTEGER, ship_days INTEGER);
CREATE TEMP TABLE n AS WITH RECURSIVE s(i, r) AS
  (SELECT 1, 20260101 UNION ALL SELECT i + 1, r * 48271 % 2147483647 FROM s WHERE i < 120)
  SELECT * FROM s;
INSERT INTO customers SELECT i,
  json_extract('["Anna","Jörg","Mia","Omar","Lena","Piet"]', '$[' || (i % 6) || ']') || ' ' ||
  json_extract('["Huber","O''Neill","Müller","Dubois","Rossi"]', '$[' || (i % 5) || ']'),
  json_extract('["Austria","France","Germany","New Zealand"]', '$[' || (r % 4) || ']'),
  iif(r / 7 % 3, 'basic', 'pro'), r / 31 % 12, r / 401 % 4 = 0 FROM n WHERE i <= 30;
INSERT INTO products SELECT i,
  json_extract('["Oak","Steel","Paper","Wool"]', '$[' || (i % 4) || ']') || ' ' ||
  json_extract('["Lamp","Kite","Atlas","Rake","Puzzle"]', '$[' || (i % 5) || ']'),
  json_extract('["books","garden","toys"]', '$[' || (r % 3) || ']'),
  2000 + r / 11 % 9000, r / 13 % 2000, r / 97 % 30 FROM n WHERE i <= 20;
INSERT INTO orders SELECT i, 1 + r % 28, 1 + r / 83 % 17,
  date('2025-01-01', '+' || (r / 13 % 720) || ' days'),
  json_extract('["paid","paid","paid","refunded","open"]', '$[' || (r / 211 % 5) || ']'),
  1 + r / 17 % 9, 3000 + r / 29 % 20000, 1 + r / 499 % 10 FROM n;
"""


def make(path):
    with closing(sqlite3.connect(path)) as db:
        db.executescript(SCRIPT)
    return path
