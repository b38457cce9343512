"""A SQL database's copy has the right tables, and each has the right rows."""

import sqlite3
import threading
from contextlib import closing
from datetime import date, datetime

import polars as pl
import pytest
from databases import read_database

from graphmill import DatabaseOptions, InputError
from graphmill.ingest.database.wanted import wanted_tables
from graphmill.tables.fetching import postgres as fetcher
from graphmill.tables.fetching.catalogue import read_catalogue
from graphmill.tables.fetching.local import as_local, local

SHOP = (
    "CREATE TABLE customers (id int PRIMARY KEY, plan text, age int)",
    "CREATE TABLE orders (id int PRIMARY KEY, buyer int REFERENCES customers, amount int)",
    "INSERT INTO customers VALUES (1, 'free', 20), (2, 'paid', 30), (3, 'paid', 40)",
    "INSERT INTO orders VALUES (1, 1, 5), (2, 1, 50), (3, 2, 70)",
)


def in_sqlite(path, *statements):
    with closing(sqlite3.connect(path)) as database:
        database.executescript(";".join(statements))
    return path


@pytest.fixture(params=["sqlite", "postgres"])
def database(request, tmp_path):
    def make(*statements):
        if request.param == "sqlite":
            return in_sqlite(tmp_path / "shop.db", *statements)
        (server := request.getfixturevalue("postgres")).run(*statements)
        return server.address

    return make


@pytest.fixture
def copy(store):
    """It returns a source's tables, what is declared of them, and the notes."""

    def fetch(source, schema=None, **options):
        folder = local(store, source, wanted_tables(schema, DatabaseOptions(**options)))
        catalogue = read_catalogue(folder)
        tables = {x: pl.read_parquet(folder / y["file"]) for x, y in catalogue["tables"].items()}
        return tables, catalogue["tables"], " ".join(catalogue["notes"])

    return fetch


def test_a_view_is_read_unless_it_repeats_rows_or_reads_the_label(database, copy, store, tmp_path):
    source = database(
        *SHOP,
        "CREATE VIEW big AS SELECT id AS order_id, buyer, amount FROM orders WHERE amount > 10",
        "CREATE VIEW joined AS SELECT b.*, age FROM big b JOIN customers c ON c.id = buyer",
        "CREATE VIEW totals AS SELECT buyer, sum(amount) AS spent FROM orders GROUP BY buyer",
        "CREATE VIEW tiers AS SELECT id, max(plan) AS tier FROM customers GROUP BY id",
    )
    tables, _, notes = copy(source, entity="customers", label_column="plan")
    assert [*tables] == ["customers", "orders", "totals"]
    assert tables["totals"].sort("buyer").rows() == [(1, 55), (2, 70)]
    assert "read the label, and so are not read: 'tiers'" in notes and "'big', 'joined'" in notes
    tables = copy(source, entity="customers", events="big")[0]
    assert [*tables] == ["big", "customers", "orders", "tiers", "totals"] and len(
        tables["big"]
    ) == 2
    (schema := tmp_path / "schema.toml").write_text("[tables.orders]\nskip = true\n[tables.big]")
    assert [*copy(source, schema)[0]] == ["big", "customers", "tiers"]
    with as_local(store, source, tables=["joined"]) as folder:
        assert [*read_catalogue(folder)["tables"]] == ["joined"]


def test_a_named_view_takes_its_tables_place_and_links(database, copy):
    source = database(
        *SHOP,
        "CREATE VIEW adults AS SELECT * FROM customers WHERE age > 25",
        "CREATE VIEW sales AS SELECT id, buyer FROM orders",
    )
    _, declared, notes = copy(source, entity="adults", events="sales")
    assert [*declared] == ["adults", "sales"] and declared["adults"]["key"] == ["id"]
    assert declared["sales"]["links"] == [{"columns": ["buyer"], "table": "adults", "to": ["id"]}]
    assert "adults is read in place of customers" in notes


def test_sqlite_views_that_fail_never_end_or_change_by_themselves(copy, tmp_path, monkeypatch):
    monkeypatch.setattr("graphmill.tables.fetching.sqlite.SETTLED_NS", 0)
    source = in_sqlite(
        tmp_path / "a.db",
        *SHOP,
        "CREATE VIEW broken AS SELECT * FROM gone",
        "CREATE VIEW endless AS WITH RECURSIVE n(i) AS (SELECT 1 UNION SELECT i + 1 FROM n) "
        "SELECT * FROM n",
        "CREATE VIEW failing AS SELECT abs(-9223372036854775807 - 1) AS x",
        "CREATE VIEW dice AS SELECT random() AS x",
        "CREATE VIRTUAL TABLE words USING fts5(body)",
    )
    tables, _, notes = copy(source)
    assert [*tables] == ["customers", "dice", "orders"]
    assert all(x in notes for x in ("main.gone", "is recursive", "integer overflow", "'words'"))
    assert not copy(source)[0]["dice"].equals(tables["dice"])
    with pytest.raises(InputError, match="The view failing cannot be read"):
        copy(source, entity="failing")


def test_sqlite_generated_columns_and_julian_days(copy, tmp_path):
    source = in_sqlite(
        tmp_path / "a.db",
        "CREATE TABLE t (n, x, y DATE, z, serial, twice AS (2 * n), thrice AS (3 * n) STORED)",
        *(
            f"INSERT INTO t VALUES ({n}, julianday('2024-01-{n:02} 09:30:01'), 2460310 + {n}, "
            f"julianday('2024-01-{n:02}'), 2460310 + {n})"
            for n in range(1, 29)
        ),
        "INSERT INTO t VALUES (29, NULL, '', julianday('9999-12-31'), 2460339)",
    )
    table = copy(source)[0]["t"]
    day = date(2024, 1, 5)
    assert table.row(4) == (5, datetime(2024, 1, 5, 9, 30, 1), day, day, 2460315, 10, 15)
    assert table.row(28)[1:4] == (None, None, date(9999, 12, 31))


@pytest.mark.parametrize(
    "reload",
    [
        ["TRUNCATE orders", "INSERT INTO orders SELECT * FROM kept"],
        ["DROP TABLE orders CASCADE", "CREATE TABLE orders AS SELECT * FROM kept"],
        ["REFRESH MATERIALIZED VIEW totals"],
    ],
)
@pytest.mark.parametrize("through_view", [False, True])
def test_a_table_that_is_being_reloaded_is_read_whole(postgres, copy, reload, through_view):
    postgres.run(*SHOP, "CREATE MATERIALIZED VIEW totals AS SELECT age FROM customers GROUP BY 1")
    view = "CREATE OR REPLACE VIEW public.orders AS SELECT * FROM raw.orders"
    if through_view:
        postgres.run("CREATE SCHEMA raw", "ALTER TABLE orders SET SCHEMA raw", view)
    with postgres.connect() as connection, connection.cursor() as cursor:
        cursor.execute("SET search_path = raw, public")
        for each in ("BEGIN", "CREATE TEMP TABLE kept AS SELECT * FROM orders", *reload):
            cursor.execute(each)
        if through_view and "DROP" in reload[0]:
            cursor.execute(view)
        (commit := threading.Timer(0.4, cursor.execute, ["COMMIT"])).start()
        tables = copy(postgres.address)[0]
        commit.join()
    assert len(tables["orders"]) == 3 and len(tables["totals"]) == 3


def test_a_lock_is_waited_for_only_so_long_and_not_on_a_skipped_table(
    postgres, copy, tmp_path, monkeypatch
):
    postgres.run(*SHOP)
    monkeypatch.setattr(fetcher, "LOCK_SECONDS", 0.2)
    (schema := tmp_path / "schema.toml").write_text("[tables.orders]\nskip = true")
    with postgres.connect() as connection, connection.cursor() as cursor:
        cursor.execute("BEGIN"), cursor.execute("TRUNCATE orders")
        assert [*copy(postgres.address, schema)[0]] == ["customers"]
        with pytest.raises(InputError, match="orders has been locked for"):
            copy(postgres.address)


def test_what_postgres_hides_or_repeats_is_named(postgres, copy):
    reader = postgres.address.rpartition("/")[2]
    postgres.run(
        *SHOP,
        "CREATE TABLE old_orders () INHERITS (orders)",
        "INSERT INTO old_orders VALUES (4, 3, 1)",
        "CREATE SCHEMA stock",
        "CREATE TABLE stock.products (id int PRIMARY KEY)",
        "ALTER TABLE orders ADD product int REFERENCES stock.products",
        "CREATE MATERIALIZED VIEW later AS SELECT buyer FROM orders GROUP BY 1 WITH NO DATA",
        "CREATE VIEW a_failing AS SELECT 1 / (n - 5000) AS x FROM generate_series(1, 9999) n",
        "CREATE VIEW on_later AS SELECT buyer FROM later GROUP BY 1",
        "ALTER TABLE customers ENABLE ROW LEVEL SECURITY",
        "CREATE POLICY young ON customers USING (age < 35)",
        f"CREATE ROLE {reader} IN ROLE pg_read_all_data",
    )
    tables, _, notes = copy(f"{postgres.address}?options=-crole%3D{reader}")
    assert {name: len(rows) for name, rows in tables.items()} == {"customers": 2, "orders": 4}
    for said in (
        "only some rows of 'customers'",
        "so are not read: 'old_orders'",
        "off the search path, and are not read: 'stock.products'",
        "'orders.product to stock.products'",
        "have not been filled, and are not read: 'later'",
        "division by zero",
        "The view on_later cannot be read",
    ):
        assert said in notes


def test_latin1_long_ids_tags_and_infinity(postgres, store, copy):
    name = postgres.address.rpartition("/")[2] + "l"
    postgres.run(f"CREATE DATABASE {name} ENCODING LATIN1 LOCALE 'C' TEMPLATE template0")
    (latin := type(postgres)(postgres.port, name)).run(
        "CREATE TABLE users (id numeric(20) PRIMARY KEY, town text, tags int[], until date)",
        "INSERT INTO users SELECT 1200000000000000000 + n, 'caf' || chr(233), "
        "ARRAY(SELECT generate_series(1, n % 4)), 'infinity' FROM generate_series(1, 30) n",
        "CREATE TABLE posts (user_id numeric(20), v float8[], since timestamp)",
        "INSERT INTO posts SELECT id, '{1,2}', '-infinity' FROM users",
    )
    tables = copy(latin.address)[0]
    assert tables["users"].row(1) == ("1200000000000000002", "café", ["1", "2"], date(9999, 12, 31))
    assert tables["posts"].row(1) == ("1200000000000000002", [1.0, 2.0], datetime(1, 1, 1))
    latin.run("ALTER TABLE posts DROP since", "ALTER TABLE users DROP until")
    schema = read_database(store, local(store, latin.address)).record.facts["schema"]
    assert schema["posts"]["links"]["user_id"]["table"] == "users"
    assert schema["users"]["kinds"]["tags"] == "text"
