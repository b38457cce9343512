"""Every setting of every engine and reader either changes a key, or changes nothing.

So in a store full of other settings' artifacts, a setting gives what it gives in a new store.
"""

import json
from dataclasses import fields
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from databases import CHURN, day, save, store_tables
from graphs import planted
from pairs import tastes
from reading import keys, read
from triples import ring, write

from graphmill import (
    DatabaseOptions,
    InputError,
    LinkOptions,
    ReadOptions,
    Resources,
    TripleOptions,
)
from graphmill.engines.sage import network
from graphmill.ingest.triples.source import locate_triples
from graphmill.ingest.triples.stage import index_triples
from graphmill.jobs.request import Arguments
from graphmill.runtime.engines import BUILT_IN, engine_named
from graphmill.runtime.memory import Budget
from graphmill.store.store import Store
from graphmill.tasks.stage_task import recording

BASES = {
    "sage": {"batches": "partition", "batch_size": 20, "layers": 3, "fanouts": (3,), "staleness": 4,
             "epochs": 2, "hidden": 16},
    "gnn": {"batch_size": 80, "epochs": 2, "hidden": 8},
    "transformer": {"epochs": 2, "hidden": 8, "heads": 2},
    "relational": {"epochs": 2, "hidden": 8},
    "kge": {"epochs": 2, "partitions": 4, "width": 16, "batch_size": 64},
    "links": {"epochs": 3, "width": 64},
    "embed": {"epochs": 3, "width": 64},
    "quantize": {"centroids": 16},
}  # fmt: skip
OTHERS = {
    "sage": {
        "layers": 2, "hidden": 8, "dropout": 0.1, "epochs": 1, "patience": 1, "learning_rate": 0.1,
        "weight_decay": 0.5, "batch_size": 30, "fanouts": (2,), "seed": 1, "batches": "random",
        "parts": 5, "staleness": 1, "alpha": 0.0, "neighbor_means": False, "reuse_neighbors": False,
        "shared_masks": False, "feature_type": "float16", "layout": False, "neighbor_cache": False,
        "feature_cache": False, "packing": False, "overlap": False, "trace_disk": "1B",
        "label_smoothing": 0.5, "metric": "macro_f1", "head_start": 3, "stop_at": 0.1,
    },
    "gnn": {
        "network": "gin", "layers": 1, "hidden": 4, "dropout": 0.1, "epochs": 1, "patience": 1,
        "learning_rate": 0.1, "weight_decay": 0.5, "label_smoothing": 0.5, "metric": "macro_f1",
        "seed": 1, "batches": "partition", "batch_size": 50, "fanouts": (2,), "parts": 5,
        "trimming": False, "feature_type": "float16", "feature_cache": False, "trace_disk": "1B",
    },
    "transformer": {
        "model": "gt", "attention": "hybrid", "switch_freq": 1, "layers": 1, "hidden": 16, "heads": 1,
        "feed_forward": 4, "global_tokens": 2, "residual": 0.5, "dropout": 0.1, "input_dropout": 0.1,
        "label_smoothing": 0.3, "consistency": 0.2, "epochs": 3, "patience": 1, "learning_rate": 0.1,
        "warmup": 0.9, "decay_power": 0.0, "weight_decay": 0.5, "metric": "macro_f1", "seed": 1,
        "sequence_length": 100, "reorder": False, "reform": True, "beta": 2.0,
    },
    "relational": {
        "model": "trees", "links": 1, "fanouts": (2,), "hidden": 4, "dropout": 0.2, "epochs": 1,
        "patience": 1, "learning_rate": 0.1, "weight_decay": 0.5, "batch_size": 50, "metric": "accuracy",
        "seed": 1, "backtest": 1,
    },
    "kge": {
        "model": "distmult", "p": 2, "q": 3, "learn_gates": True, "width": 8, "shared_negatives": 5,
        "group_size": 3, "batch_size": 9, "n3": 0.5, "dropout": 0.1, "optimizer": "adam", "decay": True,
        "learning_rate": 0.5, "initial_scale": 0.1, "epochs": 1, "patience": 1, "seed": 1,
        "partitions": 5, "resident_partitions": 3, "valid_triples": 2, "eval_triples": 2, "negatives": 2,
    },
    "links": {
        "width": 128, "epochs": 1, "patience": 1, "learning_rate": 0.5, "negatives": 8, "temperature": 0.3,
        "neighbors": 3, "shortlist": 5, "exclude_known": False, "top": 3, "eval_users": 9,
        "search_recall": 0.5, "seed": 1, "sequence": True, "backtest": 2,
    },
    "embed": {
        "width": 128, "epochs": 1, "patience": 1, "learning_rate": 0.5, "negatives": 8, "temperature": 0.3,
        "seed": 1,
    },
    "quantize": {
        "ratio": 4.0, "block_size": 2, "centroids": 4, "codebook": "position", "batch_size": 100,
        "reduced": True, "rounds": 1, "seed": 1,
    },
}  # fmt: skip
BESIDE = {"beta": {"reform": True}, "ratio": {"centroids": None}}
"""A setting that is refused alone comes with these."""


def outcome(result):
    if "out" in result:
        return Path(result["out"]).read_bytes(), result["metrics"]
    folder = Path(result.get("model_path") or result["codes_path"])
    arrays = sorted(
        [*folder.glob("*.npy"), *folder.glob("*.safetensors"), *folder.glob("forests.npz")]
    )
    figures = (result.get(each) for each in ("metrics", "valid_by_epoch", "backtest"))
    return [each.read_bytes() for each in arrays], *figures


@pytest.mark.parametrize("name", BUILT_IN)
def test_no_setting_of_an_engine_is_missing_from_the_keys(
    run_flow, tmp_path, monkeypatch, hasty, name
):
    monkeypatch.setattr(network, "LEAST_MASKED_ROWS", 1)
    engine = engine_named(name)
    data = planted(2000 if name == "quantize" else 300, 16).write_arrays(tmp_path / "data")
    data = write(tmp_path / "a.tsv", ring()) if name == "kge" else data
    data = (
        save(tmp_path / "pairs", {"pairs": tastes(timed=True)})
        if engine.read is LinkOptions
        else data
    )
    question = {"read": DatabaseOptions(**CHURN)} if name == "relational" else {}
    data = save(tmp_path / "shop", store_tables()) if question else data
    question |= {"out": tmp_path / "out.parquet"} if name == "embed" else {}
    question |= {"blend": False} if name in ("sage", "transformer") else {}  # gnn has the blend

    def run(changes, **where):
        config = engine.config(**BASES[name] | changes)
        return run_flow(engine.flow_name, lambda: config, data, **question, **where)

    assert set(OTHERS[name]) == {each.name for each in fields(engine.config)}
    first = run({})
    for each in fields(engine.config):
        changes = {each.name: OTHERS[name][each.name]} | BESIDE.get(each.name, {})
        found = run(changes)
        assert outcome(found) == outcome(run(changes, store=tmp_path / each.name)), each.name
        if each.metadata["speed_only"]:
            assert found["model"] == first["model"], each.name


def test_a_switch_for_speed_makes_no_version_even_on_a_warm_start(train, tmp_path):
    data = planted().write_tables(tmp_path / "data")
    train(data, warm_start=True)
    again = train(data, warm_start=True, overlap=False, packing=False)
    assert again["model"] == "data@1" and all(each["cached"] for each in again["stages"])


def read_or_refusal(read_with, *arguments, **options):
    try:
        return read_with(*arguments, **options)
    except InputError as error:
        return str(error)


@pytest.mark.parametrize("form", ["tables", "arrays"])
def test_no_setting_of_the_node_reader_is_missing_from_the_keys(store, tmp_path, form):
    sample, folder, other = (
        planted(),
        tmp_path / "data",
        planted(seed=1).write_tables(tmp_path / "other"),
    )
    np.save(other / "x.npy", planted(seed=1).x)
    getattr(sample, f"write_{form}")(folder)
    if form == "tables":
        more = {"mirror": 299 - pl.col("id"), "kind": pl.col("id") % 2, "day": pl.lit("13/02/2024")}
        more |= {"later": pl.col("split").reverse().str.replace("test", ""), "é": pl.lit("1,5")}
        pl.read_csv(folder / "nodes.csv").with_columns(**more).write_csv(folder / "nodes.csv")
    others = {
        "nodes": other / "nodes.csv", "edges": other / "edges.csv", "features": other / "x.npy",
        "id_column": "mirror", "label_column": "kind", "split_column": "later", "source_column": "target",
        "target_column": "source", "feature_columns": "f1", "ignore_columns": "f1", "time_column": "mirror",
        "task": "regression", "no_label": "2", "positive_label": "0", "scale": True, "header": False,
        "encoding": "cp1252", "decimal_comma": False, "day_first": False, "directed": True,
        "unknown_nodes": "drop", "edge_columns": "none", "text_columns": "é", "text_encoder": "none",
        "kinds": {"f1": "category"},
        "separator": "0", "fixed_columns": "f1", "valid_from": "2024-01-01", "test_from": "2024-01-01",
    }  # fmt: skip
    assert set(others) == {each.name for each in fields(ReadOptions)}
    ends = {name: others[name] for name in ("source_column", "target_column", "directed")}
    found = set()
    for name, value in {"directed": False, **others}.items():
        options = ends if name in ("source_column", "target_column") else {name: value}
        read(store, folder), read(store, folder, directed=True)
        both = [
            read_or_refusal(
                lambda *given, **more: keys(read(*given, **more)), each, folder, **options
            )
            for each in (store, Store(tmp_path / name))
        ]
        assert both[0] == both[1], name
        found.add(json.dumps(both[0]))
    assert len(found) > (15 if form == "tables" else 6)  # so most of the settings had an effect


def test_no_setting_of_the_triple_reader_is_missing_from_the_keys(store, tmp_path):
    rows = [
        ("head", "relation", "tail", "x", "y", "day", "step"),
        *(
            (
                *row,
                row[2] + "é",
                row[1] + "é",
                f"{i % 12 + 1}/{i % 7 + 1}/2024",
                f"{i % 9 + 1},{i:03}",
            )
            for i, row in enumerate(ring())
        ),
    ]
    path = write(tmp_path / "a.tsv", rows)
    others = {
        "limit": 300, "holdout": 0.3, "header": False, "encoding": "cp1252", "subject_column": "x",
        "relation_column": "y", "object_column": "x", "separate_ids": True, "time_column": "step",
        "day_first": True, "decimal_comma": True, "entities": path, "separator": "r",
        "valid_from": "2024-06-01", "test_from": "2024-06-01",
    }  # fmt: skip
    beside = {"day_first": {"time_column": "day"}, "decimal_comma": {"time_column": "step"}}
    by_day = {"time_column": "day", "day_first": True}
    beside |= {"valid_from": by_day, "test_from": by_day}
    assert set(others) == {each.name for each in fields(TripleOptions)}

    def index(where, **options):
        found = index_triples(
            where, locate_triples(path, TripleOptions(**options)), Budget(1 << 30, 0)
        )
        return {name: file["xxh3"] for name, file in found.files.items()}

    index(store, time_column="none")
    for name, value in others.items():
        if name in beside:
            index(store, **beside[name], **{name: False if value is True else None})
        both = [
            read_or_refusal(
                index, each, **beside.get(name, {"time_column": "none"}) | {name: value}
            )
            for each in (store, Store(tmp_path / name))
        ]
        assert both[0] == both[1], name


def test_no_setting_of_the_pair_reader_is_missing_from_the_keys(train_links, tmp_path, hasty):
    rows = pl.int_range(pl.len())
    pairs = tastes(40, 60, 6, timed=True).with_columns(
        rating=rows % 5 + 1,
        other=rows % 7,
        fold=pl.when(rows % 9 == 0).then(pl.lit("test")).otherwise(pl.lit("train")),
    )
    items = pl.DataFrame({"item": [f"i{i}" for i in range(60)]})
    items = items.with_columns(
        mirror=pl.col("item").reverse(), size=rows % 4, shelf="é" + (rows % 3).cast(str)
    )
    folder = save(tmp_path / "data", {"pairs": pairs, "items": items})
    other = save(
        tmp_path / "other",
        {"pairs": pairs[9:], "items": items[5:], "users": {"user": ["u1", "new"]}},
    )
    others = {
        "source_column": "other", "target_column": "other", "time_column": "none", "weight_column": "other",
        "min_weight": 2, "split_column": "fold", "holdout": 0.3, "horizon": "9d", "separate_ids": False,
        "directed": True, "edges": other / "pairs.csv", "nodes": other / "items.csv",
        "users": other / "users.csv", "items": other / "items.csv", "features": other / "x.npy",
        "id_column": "mirror", "feature_columns": "size", "ignore_columns": "size", "text_columns": "shelf",
        "text_encoder": "none", "entity": "items", "item": "items", "events": "pairs",
        "schema": other / "schema.toml", "header": False, "encoding": "cp1252", "decimal_comma": True,
        "day_first": True, "separator": "u", "valid_from": "2024-08-01", "test_from": "2024-09-01",
        "order_column": "other", "guest_ids": "u1", "fixed_columns": "size",
    }  # fmt: skip
    beside = {
        "source_column": {"target_column": "item"},
        "target_column": {"source_column": "user"},
    }
    assert set(others) == {each.name for each in fields(LinkOptions)}

    def run(where, **options):
        return outcome(
            train_links(folder, epochs=1, store=tmp_path / where, read=LinkOptions(**options))
        )

    found = [run("store")]
    for name, value in others.items():
        options = beside.get(name, {}) | {name: value}
        found.append(read_or_refusal(run, "store", **options))
        assert found[-1] == read_or_refusal(run, name, **options), name
    assert sum(each != found[0] and not isinstance(each, str) for each in found) > 12


def test_no_setting_of_the_database_reader_is_missing_from_the_keys(tmp_path):
    tables, rows = store_tables(40, 300), pl.int_range(pl.len())
    tables["customers"] = tables["customers"].with_columns(
        tier=(rows % 2).cast(str),
        size=rows % 3,
        split=pl.Series(["train", "train", "valid", "test", "train"] * 8),
        pile=pl.Series(["valid", "test", "train", "train", "train"] * 8),
        about="a café that is number " + rows.cast(str) + " in its street",
        credit="1," + (100 + rows).cast(str),
    )
    tables["orders"] = tables["orders"].with_columns(tier=rows % 3)
    tables["visits"] = tables["orders"][::2].select(
        "customer_id", time=pl.col("placed_at").dt.strftime("%d/%m/%Y")
    )
    folder, other = save(tmp_path / "data", tables), tmp_path / "other"
    (folder / "shelves.csv").write_text("a;b|c;d\n1;2|3;4\n5;6|7;8\n")
    labels = {"id": [f"c{i % 40}" for i in range(80)], "time": [day(100 + i) for i in range(80)]}
    save(
        other, {"labels": labels | {"label": np.arange(80) % 3 % 2}}, "[tables.visits]\nskip = true"
    )
    # Each group of settings is changed in a question that takes them.
    by_column = {"entity": "customers", "label_column": "tier"}
    groups = [
        (CHURN, {
            "outcome": "count(*) < 2", "events": "visits", "horizon": "20d", "valid_from": "2024-07-01",
            "test_from": "2024-09-01", "max_examples": 100, "schema": other / "schema.toml",
            "delay": "7d", "periods": 2, "active": "10d", "where": "age > 40",
        }),
        ({"entity": "orders", "label": "amount > 50"}, {"label": "amount > 60"}),
        (by_column, {
            "label_column": "size", "split_column": "pile", "task": "regression", "positive_label": "0",
            "text_encoder": "none", "vector_type": "int8", "encoding": "cp1252", "separator": "|",
            "decimal_comma": True, "day_first": False,
        }),
        (by_column | {"label_column": "size"}, {"no_label": "2"}),
        (by_column, {"entity": "orders"}),
        ({"entity": "customers", "labels": other / "labels.csv"}, {"labels": other / "later.csv"}),
    ]  # fmt: skip
    pl.read_csv(other / "labels.csv")[8:].write_csv(other / "later.csv")
    changed = {name for _, others in groups for name in others}
    assert changed == {each.name for each in fields(DatabaseOptions)}

    def run(where, question):
        """Return the checksums of all that training is given."""
        options = DatabaseOptions(**{"decimal_comma": False} | question)
        resources = Resources(store=tmp_path / where, device="cpu")
        engine = engine_named("relational")
        request = engine.request(Arguments(data=folder, read=options, resources=resources))
        with request.job.store.running(), recording():
            found = engine.read_data(request, None)
        parts = [*found.snapshot.parts.values(), *found.labelled.parts.values()]
        return [(part.facts, {x: y["xxh3"] for x, y in part.files.items()}) for part in parts]

    effective = set()
    for question, others in groups:
        usual = run("store", question)
        for name, value in others.items():
            found = read_or_refusal(run, "store", question | {name: value})
            assert found == read_or_refusal(run, name, question | {name: value}), name
            if found != usual:
                effective.add(name)
    assert effective == changed


def test_every_engines_reader_has_a_test_here():
    tested = {ReadOptions, TripleOptions, LinkOptions, DatabaseOptions}
    assert {engine_named(name).read for name in BUILT_IN} == tested
