"""The generated graph as folders of Parquet parts with text ids, and a night's growth as one more part."""

import shutil
from pathlib import Path

import numpy as np
import polars as pl
from make_graph import EDGES_PER_NODE, make_graph

PART_ROWS = 2_000_000
GROWTH = "part-growth.parquet"
SPLITS = ("train", "valid", "test")


def _names(numbers: np.ndarray) -> pl.Series:
    return pl.select(pl.format("user-{}", pl.Series(numbers))).to_series()


def write_nodes(
    path: Path, first: int, features: np.ndarray, labels: np.ndarray, splits: np.ndarray
) -> None:
    """A node outside the splits, whose number there is 3, has no label."""
    columns = {
        "id": _names(np.arange(first, first + len(labels))),
        "label": pl.Series(labels).set(pl.Series(splits == 3), None),
        "split": pl.Series([*SPLITS, None]).gather(splits),
        "features": np.array(features),
    }
    pl.DataFrame(columns).write_parquet(path, row_group_size=1 << 17)


def write_edges(path: Path, sources: np.ndarray, targets: np.ndarray) -> None:
    pl.DataFrame({"source": _names(sources), "target": _names(targets)}).write_parquet(path)


def make_tables(folder: Path, nodes: int, width: int) -> None:
    """Also sets the growth aside: 1% more nodes, each like an old one, with eight of its neighbors."""
    make_graph(arrays := folder / "arrays", nodes, width)
    x, y, ends = (np.load(arrays / f"{name}.npy", "r") for name in ("x", "y", "edge_index"))
    splits = np.full(nodes, 3, np.int8)
    for number, name in enumerate(SPLITS):
        splits[np.load(arrays / f"{name}_idx.npy")] = number
    for name in ("nodes", "edges"):
        (folder / f"{name}.parquet").mkdir()
    for at in range(0, nodes, PART_ROWS):
        rows, part = slice(at, at + PART_ROWS), f"part-{at // PART_ROWS:03}.parquet"
        write_nodes(folder / "nodes.parquet" / part, at, x[rows], y[rows], splits[rows])
        write_edges(
            folder / "edges.parquet" / part,
            *np.array(ends[:, EDGES_PER_NODE * at : EDGES_PER_NODE * rows.stop]),
        )
    count, waiting = nodes // 100, folder.with_name(f"{folder.name}-growth")
    waiting.mkdir(exist_ok=True)
    models, neighbors = np.array(ends[:, : EDGES_PER_NODE * count])
    like = models[::EDGES_PER_NODE]
    write_nodes(waiting / "nodes.parquet", nodes, x[like], y[like], splits[like])
    new = np.repeat(np.arange(nodes, nodes + count), EDGES_PER_NODE)
    write_edges(waiting / "edges.parquet", new, neighbors)
    shutil.rmtree(arrays)


def set_growth(folder: Path, grown: bool) -> None:
    for table in folder.with_name(f"{folder.name}-growth").iterdir():
        (part := folder / table.name / GROWTH).unlink(missing_ok=True)
        if grown:
            part.hardlink_to(table)
