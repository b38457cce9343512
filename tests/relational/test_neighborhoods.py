"""The counts of neighborhoods in small graphs, against a plain Weisfeiler-Lehman refinement."""

import numpy as np
import polars as pl
from databases import read_database, whole_snapshot
from markets import planned

from graphmill.engines.relational.features.neighborhoods import neighborhood_codes
from graphmill.engines.relational.features.reading import Reader


def test_rows_share_a_code_just_if_their_neighborhoods_are_alike(store, tmp_path):
    random, count = np.random.default_rng(0), 600
    kinds = random.choice(["C", "N"], count, p=[0.8, 0.2])
    edges = [(at, at - int(random.integers(1, 1 + at % 6))) for at in range(count) if at % 6]
    (folder := tmp_path / "db").mkdir()
    tables = {
        "molecules": {"molecule_id": np.arange(100), "label": random.integers(2, size=100)},
        "atoms": {"atom_id": np.arange(count), "molecule_id": np.arange(count) // 6, "kind": kinds},
        "bonds": dict(zip(("from_atom_id", "to_atom_id"), np.array(edges).T, strict=True)),
    }
    for name, columns in tables.items():
        pl.DataFrame(columns).write_parquet(folder / f"{name}.parquet")
    database = read_database(store, folder, entity="molecules", label_column="label")
    snapshot, view, features, _ = planned(database, whole_snapshot(store, database))
    history = next(each.history for each in features if each.history.edges)
    rows = random.choice(count, 200, replace=False).astype(np.int32)
    found = neighborhood_codes(Reader(snapshot, view, [history], 1 << 30), "atoms", "bonds", rows)
    colors = kinds.tolist()
    for codes in found:
        around = [[] for _ in colors]
        for a, b in edges:
            around[a].append(colors[b])
            around[b].append(colors[a])
        colors = [repr((own, sorted(others))) for own, others in zip(colors, around, strict=True)]
        pairs = {(code, colors[row]) for code, row in zip(codes.tolist(), rows, strict=True)}
        assert 5 < len(pairs) == len(set(codes.tolist())) == len({colors[row] for row in rows})
