import gzip
import tomllib

import numpy as np
import polars as pl
import pytest
from databases import day, read_database, save, schema_of, store_tables

from graphmill import DatabaseOptions, InputError
from graphmill.graph.snapshot import RECORDS
from graphmill.ingest.database import segments
from graphmill.ingest.database.guessing.columns import TablePreview
from graphmill.ingest.database.guessing.inference import infer_schema
from graphmill.ingest.database.source import locate_database
from graphmill.runtime.memory import MIB, Budget


def links(schema):
    return {f"{x}.{y}": link["table"] for x in schema for y, link in schema[x]["links"].items()}


def company():
    random, people = np.random.default_rng(0), 60
    stock = [(store, f"sku-{item}") for store in range(1, 4) for item in range(20)]
    sold = [stock[each] for each in random.integers(len(stock), size=300)]
    return {
        "Employees": {
            "EmployeeID": np.arange(people) + 100,
            "ManagerID": [None, *(100 + random.integers(5, size=people - 1))],
            "BirthDate": [day(-9000 - each).date() for each in range(people)],
            "email": [f"user{i}@example.org" for i in range(people)],
        },
        "stock": {
            "store_id": [x for x, _ in stock],
            "sku": [x for _, x in stock],
            "shelf": random.random(60),
        },
        "sales": {
            "id": np.arange(300),
            "store_id": [x for x, _ in sold],
            "sku": [x for _, x in sold],
            "sold_by_employee_id": 100 + random.integers(people, size=300),
            "checked_by_employee_id": 100 + random.integers(people, size=300),
            "shipped_at": [day(each + 3) for each in range(300)],
            "created_at": [day(each) for each in range(300)],
            "quantity": random.integers(1, 4, 300),
            "status_id": random.integers(1, 5, 300),
        },
        "tags": {"code": ["red", "blue", "green", "pink"], "warmth": [1, 0, 0, 1]},
        "sale_tags": {
            "sale_id": random.integers(300, size=90),
            "colour": random.choice(["red", "blue", "pink"], 90),
        },
    }


@pytest.mark.parametrize("kind", ["csv", "parquet", "ndjson"])
def test_keys_links_and_times_are_inferred_from_names_and_values(tmp_path, kind):
    schema = schema_of(save(tmp_path, company(), kind=kind))
    assert {name: table["key"] for name, table in schema.items()} == {
        "Employees": ["EmployeeID"],
        "sale_tags": [],
        "sales": ["id"],
        "stock": ["store_id", "sku"],
        "tags": ["code"],
    }
    assert links(schema) == {
        "Employees.ManagerID": "Employees",
        "sale_tags.sale_id": "sales",
        "sale_tags.colour": "tags",
        "sales.store_id,sku": "stock",
        "sales.sold_by_employee_id": "Employees",
        "sales.checked_by_employee_id": "Employees",
    }
    assert [schema[name]["time"] for name in ("Employees", "sales")] == [None, "created_at"]
    assert schema["sale_tags"]["through"] == {"sale_id": "created_at"}
    kinds = {"shipped_at": "date", "quantity": "number", "status_id": "category"}
    assert schema["sales"]["kinds"] == kinds and schema["Employees"]["ignore"] == ["email"]


def test_the_printed_schema_reads_back_as_itself(cli, capsys, tmp_path):
    tables = company()
    tables["tags"]['odd "name"\nwith # marks'] = [1.5, 2, 3, 4]
    folder = save(tmp_path / "db", tables, kind="parquet")
    from graphmill.cli.main import main

    assert main(["schema", str(folder)]) == 0
    printed, inferred = capsys.readouterr(), schema_of(folder)
    assert "sale_tags has no time of its own" in printed.err
    assert tomllib.loads(printed.out)["tables"]["sale_tags"]["time"] == "sale_id.created_at"
    assert all("#" in x for x in printed.out.splitlines() if x.startswith(("key", "time")))
    (folder / "schema.toml").write_text(printed.out)
    assert schema_of(folder) == inferred


def test_a_schema_file_overrides_guesses_and_leaves_the_rest_to_them(store, tmp_path):
    text = """
    [tables.sales]
    links = { checked_by_employee_id = false }
    ignore = ["quantity"]
    kinds = { status_id = "number", quantity = "number" }
    [tables.sale_tags]
    time = "sale_id.shipped_at"
    [tables.stock]
    skip = true
    """
    database = read_database(store, save(tmp_path, company(), text))
    schema = database.record.facts["schema"]
    assert list(schema["sales"]["links"]) == ["sold_by_employee_id"] and "stock" not in schema
    assert (
        schema["sales"]["kinds"]["status_id"] == "number"
        and "quantity" not in schema["sales"]["kinds"]
    )
    times = np.load(database.snapshot.rows("sale_tags") / RECORDS).view("M8[ms]")[:, 0]
    assert times.tolist() == [day(each + 3) for each in company()["sale_tags"]["sale_id"]]


def test_a_table_without_a_time_that_links_to_one_with_a_time_is_named(store, tmp_path):
    notes = read_database(
        store, save(tmp_path, company(), "[tables.sale_tags]\ntime = false")
    ).record.facts["notes"]
    assert any(each.startswith("Table sale_tags has no time, but links to sales") for each in notes)


def test_empty_and_dangling_links_are_counted(store, tmp_path):
    tables = store_tables()
    own = ["gone", "gone", None, "\\N", "", *tables["orders"]["customer_id"][5:]]
    tables["orders"] = tables["orders"].with_columns(customer_id=pl.Series(own))
    facts = read_database(store, save(tmp_path, tables)).record.facts
    assert facts["summary"] == {
        "tables": {"customers": 40, "orders": 600},
        "links": {"orders.customer_id": 595},
    }
    assert any("3 are empty, and 2 are dangling" in each for each in facts["notes"])


def test_every_form_of_file_gives_the_same_snapshot(store, tmp_path):
    tables, found = store_tables(), []
    orders = tables["orders"]
    forms = {
        "orders.parquet": orders.write_parquet,
        "orders.jsonl": orders.write_ndjson,
        "orders.xlsx": orders.write_excel,
        "orders.tsv": lambda path: orders.write_csv(
            path, separator="\t", include_bom=True, line_terminator="\r\n"
        ),
        "orders.edgelist": lambda path: path.write_text(orders.write_csv() + "Total,,,30000,\n"),
        "orders.csv.gz": lambda path: path.write_bytes(gzip.compress(orders.write_csv().encode())),
        "orders.csv": lambda path: orders.write_csv(
            path, separator=";", decimal_comma=True, datetime_format="%d.%m.%Y"
        ),
        "orders.txt": orders.with_columns(
            pl.col("placed_at").dt.epoch("s"), pl.col("order_id") * 1.0
        ).write_csv,
        "orders": lambda path: [
            x.write_parquet(path / f"{i}.parquet", mkdir=True)
            for i, x in enumerate(orders.iter_slices(250))
        ],
    }
    for name, write in forms.items():
        folder = save(tmp_path / name.replace(".", "-"), {"customers": tables["customers"]})
        write(folder / name)
        lists = read_database(store, folder).snapshot.lists("orders", "customer_id")
        found.append({file: each["xxh3"] for file, each in lists.files.items()})
    assert [name for name, each in zip(forms, found, strict=True) if each != found[0]] == []


def test_added_rows_leave_earlier_segments_and_other_tables_as_they_are(
    store, tmp_path, monkeypatch
):
    monkeypatch.setattr(segments, "SEGMENT_ROWS", 200)
    tables = store_tables()
    folder = save(tmp_path / "db", {"customers": tables["customers"]})
    parts = []
    for i, part in enumerate(tables["orders"].iter_slices(200)):
        part.write_parquet(folder / "orders" / f"{i}.parquet", mkdir=True)
        parts.append(read_database(store, folder).record.facts["parts"])
    same = {role for role, name in parts[2].items() if parts[1].get(role) == name}
    assert {"segment/orders/0", "segment/orders/1", "table/customers", "rows/customers"} <= same
    assert "segment/orders/2" in parts[2] and "rows/orders" not in same


def changed(table, column, row, value):
    def change(tables):
        cells = tables[table][column].cast(pl.String).scatter(row, value)
        tables[table] = tables[table].with_columns(cells)

    return change


def times_as(cells):
    def change(tables):
        tables["customers"] = tables["customers"].with_columns(created_at=day(0))
        tables["orders"] = tables["orders"].with_columns(cells)

    return change


def integer_links(tables):
    tables["orders"] = tables["orders"].with_columns(pl.col("customer_id").str.slice(1).cast(int))


@pytest.mark.parametrize(
    ("change", "schema", "words"),
    [
        (
            changed("customers", "id", 7, "c2"),
            None,
            ["customers.csv, line 9", "'c2'", "repeated", "line 4", "Keep one"],
        ),
        (
            changed("customers", "id", 7, ""),
            None,
            ["customers.csv, line 9", "is empty", "Fill it in"],
        ),
        (
            integer_links,
            None,
            ["orders.csv, line 2", "different types", "integers", "'c0'", "Write both alike"],
        ),
        (
            changed("orders", "placed_at", 20, "soon"),
            None,
            ["orders.csv, line 22", "'soon'", "not a time", "Write it"],
        ),
        (
            changed("orders", "placed_at", 20, "2024-02-31"),
            None,
            ["orders.csv, line 22", "not a time"],
        ),
        (
            None,
            "[tables.orders]\nlinks = { customer_id = 'custmers' }",
            ["[tables.orders]", "no table", "'customers'?"],
        ),
        (None, "[tables.order]\nkey = 'x'", ["schema.toml", "'order'", "no table"]),
        (
            None,
            "[tables.orders]\nkey = 'number'",
            ["orders.csv", "no column 'number'", "[tables.orders]"],
        ),
        (None, "[tables.orders]\ntime = 'shop.opened'", ["[tables.orders]", "LINK.COLUMN"]),
        (None, "[tables.orders]\nkeys = 'x'", ["schema.toml", "'keys'", "It may have key"]),
        (None, "[tables.orders]\nignore = 'amount'", ["schema.toml", "a list of columns"]),
        (
            None,
            "[tables.customers]\nkey = false\n[tables.orders.links]\ncustomer_id = 'customers'",
            ["has no key"],
        ),
        (
            None,
            "[tables.customers]\ntime = 'age'",
            ["customers.csv", "small numbers", "orders holds dates"],
        ),
        (
            times_as(pl.col("placed_at").dt.strftime("week %V of %Y")),
            None,
            ["orders.csv, line 2", "not a time"],
        ),
        (
            times_as(pl.col("placed_at").dt.epoch("d") + 25569),
            None,
            ["orders.csv, line 2", "not a time"],
        ),
        (None, "[tables", ["schema.toml", "graphmill schema"]),
    ],
)
def test_a_bad_database_exits_with_the_table_the_place_and_the_remedy(
    cli, store, tmp_path, change, schema, words
):
    tables = store_tables()
    if change:
        change(tables)
    status, text = cli("ingest", save(tmp_path / "db", tables, schema), "--store", store.root)
    assert status == 2 and [each for each in words if each not in text] == [], text


def test_an_empty_table_and_a_file_of_labels_are_left_out_and_named(store, tmp_path):
    tables = store_tables()
    tables["labels"] = {"customer_id": ["c1", "c2"], "time": [day(1), day(2)], "label": [0, 1]}
    tables["refunds"] = tables["orders"][:0]
    tables["order_items"] = {"order_id": np.arange(90) // 3, "order_item_id": np.arange(90) % 3}
    facts = read_database(store, save(tmp_path, tables)).record.facts
    assert list(facts["schema"]) == ["customers", "order_items", "orders"]
    assert (
        "labels.csv looks like a file of labels" in facts["notes"][0]
        and "refunds has no rows" in facts["notes"][1]
    )


def test_a_budget_that_is_too_small_names_one_that_would_do(cli, store, tmp_path):
    flags = "ingest", save(tmp_path / "db", store_tables()), "--store", store.root, "--memory"
    status, text = cli(*flags, "310MiB")
    assert status == 2 and cli(*flags, text.split("Pass --memory ")[1].split()[0])[0] == 0


def test_two_files_for_one_table_are_refused(tmp_path):
    save(save(tmp_path, store_tables()), store_tables(), kind="parquet")
    with pytest.raises(InputError, match=r"both customers\.csv and customers\.parquet"):
        schema_of(tmp_path)


def test_formula_1_needs_no_schema(public_data):
    schema = schema_of(public_data / "f1" / "tables")
    assert len(links(schema)) == 13 and schema["results"]["kinds"]["statusId"] == "category"
    assert [name for name, each in schema.items() if each["time"]] == ["races"]
    assert sum(each["through"] == {"raceId": "date"} for each in schema.values()) == 5


def test_a_table_that_is_too_wide_for_the_budget_is_refused_before_any_guess(tmp_path, monkeypatch):
    monkeypatch.setattr(TablePreview, "sample", None)
    wide = save(tmp_path, {"readings": {f"c{i}": [1] for i in range(5000)}})
    with pytest.raises(InputError, match="too small for the 5,000 columns of readings"):
        infer_schema(locate_database(wide, DatabaseOptions()), Budget(130 * MIB, 0))
