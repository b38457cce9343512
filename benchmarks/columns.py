"""graphmill's encoders against scikit-learn's on a table of mixed columns."""

from pathlib import Path

import numpy as np
import polars as pl
from harness import arguments, one_server, print_table
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from transformer_accuracy import score

import graphmill

NODES, CLASSES = 10_000, 4


def write_mixed(raw: Path, encoded: Path) -> None:
    """Each column is a weak hint of the class, and three edges in five stay within one."""
    rng = np.random.default_rng(0)
    y = np.arange(NODES) % CLASSES

    def hint() -> np.ndarray:
        return 0.35 * rng.permutation(CLASSES)[y] + rng.standard_normal(NODES)

    table = pl.DataFrame(
        {
            "income": np.exp(11 + 0.6 * hint()),
            "rate": 1e-6 * hint(),
            "balance": 3e9 + 1e7 * hint(),
            "age": pl.Series(40 + 9 * hint()).round().set(pl.Series(rng.random(NODES) < 0.2), None),
            "joined": np.datetime64("2020-01-01") + (300 * hint()).astype(int),
            "active": hint() > 0.5,
            "plan": np.array(["free", "basic", "team", "firm"])[np.digitize(hint(), [0, 0.6, 1.2])],
        }
    )
    numbers = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
    encoder = make_column_transformer(
        (OneHotEncoder(sparse_output=False), ["plan"]), remainder=numbers
    )
    matrix = encoder.fit_transform(
        table.with_columns(pl.col("joined", "active").cast(pl.Int32)).to_pandas()
    )
    source = rng.integers(NODES, size=2 * NODES)
    inside = (source + CLASSES * rng.integers(1, 500, len(source))) % NODES
    target = np.where(rng.random(len(source)) < 0.6, inside, rng.integers(NODES, size=len(source)))
    names = pl.Series("name", [f"Person {i}" for i in range(NODES)])
    for folder, features in ((raw, table.with_columns(names)), (encoded, pl.DataFrame(matrix))):
        folder.mkdir(parents=True, exist_ok=True)
        features.with_columns(label=y).with_row_index("id").write_csv(folder / "nodes.csv")
        pl.DataFrame({"source": source, "target": target}).write_csv(folder / "edges.csv")


def main() -> None:
    args = arguments(__doc__).parse_args()
    store, raw, encoded = (args.work / f"columns-{name}" for name in ("store", "raw", "encoded"))
    write_mixed(raw, encoded)
    sides = {
        "mixed columns": (raw, None, "accuracy"),
        "the same, encoded by scikit-learn": (
            encoded,
            graphmill.ReadOptions(scale=False),
            "accuracy",
        ),
    }
    rows, resources = [], graphmill.Resources(store=store)
    with one_server(store):
        for name, (data, read, metric) in sides.items():
            configs = (graphmill.SageConfig(seed=seed) for seed in range(3))
            runs = [
                graphmill.flows.train_sage(data, each, read=read, blend=False, resources=resources)
                for each in configs
            ]
            rows.append((name, metric, score(runs, "valid", metric), score(runs, "test", metric)))
    print_table(("data", "metric", "validation", "test"), rows)


if __name__ == "__main__":
    main()
