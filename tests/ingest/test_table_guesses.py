"""What a database's columns are taken for: links, codes, numbers and vectors."""

import numpy as np
import polars as pl
import pytest
from databases import read_database, save, schema_of, store_tables


def links_of(schema):
    return {f"{x}.{y}": link["table"] for x in schema for y, link in schema[x]["links"].items()}


def test_nested_tables_link_by_the_ids_that_a_loader_gave_their_rows(store, tmp_path):
    tables = store_tables()
    tables["parts"] = pl.DataFrame({"_up_id": [f"orders-{i // 2}x" for i in range(900)], "n": 1})
    for name, table in tables.items():
        tables[name] = table.with_columns(
            _row_id=pl.Series([f"{name}-{i}x" for i in range(len(table))])
        )
    summary = read_database(store, save(tmp_path / "db", tables)).record.facts["summary"]
    assert summary["links"] == {"orders.customer_id": 600, "parts._up_id": 900}


@pytest.mark.parametrize(("last", "is_link"), [("z9", False), ("c3", True), ("C3", True)])
def test_a_column_that_matches_nothing_is_no_link_whatever_its_name(tmp_path, last, is_link):
    tables = store_tables()
    tables["calls"] = {"customer_id": [*(f"z{i % 7}" for i in range(50_010)), last], "length": 1}
    assert ("calls.customer_id" in links_of(schema_of(save(tmp_path, tables)))) == is_link


def test_a_link_is_found_by_its_values_in_another_spelling(tmp_path):
    tables = store_tables()
    tables["orders"] = tables["orders"].rename({"customer_id": "who"})
    tables["orders"] = tables["orders"].with_columns(pl.col("who").str.to_uppercase())
    assert links_of(schema_of(save(tmp_path, tables))) == {"orders.who": "customers"}


@pytest.mark.parametrize(
    ("usual", "odd", "kind"),
    [
        (lambda i: i % 4 + 1, lambda i: "5+", "category"),
        (lambda i: 536000 + i // 4, lambda i: f"C{536000 + i}", "category"),
        (lambda i: i % 4 + 1, lambda i: "n/a", "number"),
        (lambda i: i % 90, lambda i: "unknown", "number"),
        (lambda i: i % 90, lambda i: "4O" if i == 0 else "7", "number"),
        (lambda i: i / 8, lambda i: "<0.1", "number"),
    ],
)
def test_codes_among_numbers_make_a_category_and_gaps_do_not(tmp_path, usual, odd, kind):
    tables = store_tables()
    cells = [str(usual(i)) if i % 40 else odd(i) for i in range(600)]
    tables["orders"] = tables["orders"].with_columns(other=pl.Series(cells))
    assert schema_of(save(tmp_path, tables))["orders"]["kinds"]["other"] == kind


@pytest.mark.parametrize("kind", ["parquet", "csv"])
def test_lists_of_varying_length_are_no_vectors(store, tmp_path, kind):
    tables = store_tables()
    lists = {
        "tags": [list(range(2 + i % 3)) for i in range(40)],
        "trace": [(np.arange(2 + i % 3) / 4).tolist() for i in range(40)],
        "place": [[i / 4, 0.5, 1.5] for i in range(40)],
    }
    columns = {x: pl.Series(y if kind == "parquet" else map(str, y)) for x, y in lists.items()}
    tables["customers"] = tables["customers"].with_columns(**columns)
    schema = read_database(store, save(tmp_path / "db", tables, kind=kind)).record.facts["schema"]
    assert schema["customers"]["kinds"] == {"age": "number", "tags": "text", "place": "vector"}
