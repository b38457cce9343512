"""Small databases for tests, and reading them without a job."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl

from graphmill import DatabaseOptions
from graphmill.ingest.database.database import Database
from graphmill.ingest.database.guessing.inference import infer_schema
from graphmill.ingest.database.source import locate_database
from graphmill.ingest.database.stage import (
    entities_stage,
    examples_stage,
    ingest_database,
    matches_stage,
)
from graphmill.ingest.database.vectors import with_vectors
from graphmill.ingest.ids.node_ids import ids_at
from graphmill.ingest.text.stages import embed_here
from graphmill.objectives.facts import Labelled
from graphmill.objectives.label_files import labelled
from graphmill.runtime.memory import GIB, Budget
from graphmill.store.durable import read_json

BUDGET = Budget(2 * GIB, 0)
CHURN = {"entity": "customers", "outcome": "count(*) = 0", "events": "orders", "horizon": "30d"}


def day(number):
    return datetime(2024, 1, 1) + timedelta(float(number))


def save(folder, tables, schema=None, kind="csv"):
    folder.mkdir(parents=True, exist_ok=True)
    for name, table in tables.items():
        getattr(pl.DataFrame(table), f"write_{kind}")(folder / f"{name}.{kind}")
    if schema:
        (folder / "schema.toml").write_text(schema)
    return folder


def store_tables(customers=40, orders=600, seed=0):
    random = np.random.default_rng(seed)
    return {
        "customers": pl.DataFrame(
            {"id": [f"c{i}" for i in range(customers)], "age": random.integers(18, 80, customers)}
        ),
        "orders": pl.DataFrame(
            {
                "order_id": np.arange(orders),
                "customer_id": [f"c{i}" for i in random.integers(customers, size=orders)],
                "placed_at": [day(each) for each in random.integers(300, size=orders)],
                "amount": random.integers(1, 400, orders) / 4,
                "status": random.choice(["paid", "returned"], orders),
            }
        ),
    }


def schema_of(folder, **options):
    return infer_schema(locate_database(folder, DatabaseOptions(**options)))[0]


def read_database(store, folder, **options):
    source = locate_database(folder, DatabaseOptions(**options))
    return Database.of(store, source, ingest_database(store, source, BUDGET))


def whole_snapshot(store, database):
    return with_vectors(store, database, (), embed_here(store, None), store.run)


def read_examples(store, folder, **options):
    """Return the examples' facts, and a frame of their row, id, period, time, label and split."""
    database = read_database(store, folder, **options)
    ids = store.run(entities_stage(database))
    matches = store.run(matches_stage(database)) if "where" in options else None
    facts = store.run(examples_stage(store, database, ids, BUDGET, None, matches)).facts
    data = Labelled({role: store.require(name) for role, name in facts["parts"].items()})
    rows, times = (np.load(data.parts["examples"] / f"{name}.npy") for name in ("rows", "times"))
    frames, classes = [], read_json(data.labels / "classes.json")
    for split in ("train", "valid", "promotion", "test"):
        numbers, labels = labelled(data, split)
        own = {"row": rows[numbers], "time": times[numbers].view("M8[ms]")}
        own["label"] = np.array(classes)[labels] if classes else labels
        own |= {"id": ids_at(ids, rows[numbers]), "period": numbers % options.get("periods", 1)}
        frames.append(
            pl.DataFrame(own).with_columns(split=pl.lit(split.replace("promotion", "valid")))
        )
    return facts, pl.concat(frames)
