"""`implicit`'s ALS on a folder with train.parquet and test.parquet.

Without settings, it searches for them on a twentieth of the training pairs. With them, it trains on all
training pairs and scores the test pairs.
"""

import itertools
import json
import sys
import time
from pathlib import Path

import numpy as np
import polars as pl
import psutil
from implicit.als import AlternatingLeastSquares
from scipy.sparse import csr_matrix

GRID = {"factors": (64, 256), "alpha": (10, 30, 100), "regularization": (30, 100, 300)}
ITERATIONS, CLOSE = (3, 5, 7, 10, 15), 0.002


def matrix_of(pairs: np.ndarray, shape: tuple[int, int]) -> csr_matrix:
    return csr_matrix((np.ones(len(pairs), np.float32), pairs.T), shape)


def fitted(train: csr_matrix, settings: dict) -> AlternatingLeastSquares:
    model = AlternatingLeastSquares(**settings, random_state=0)
    model.fit(train, show_progress=False)
    return model


def scores(model: AlternatingLeastSquares, train: csr_matrix, held: csr_matrix) -> dict:
    users = np.flatnonzero(wanted := np.diff(held.indptr))
    hits = held[users[:, None], model.recommend(users, train[users], 20)[0]].toarray()
    discounts = 1 / np.log2(2 + np.arange(20))
    ideal = np.cumsum(discounts)[wanted[users].clip(max=20) - 1]
    recall, ndcg = hits.sum(axis=1) / wanted[users], hits @ discounts / ideal
    return {"recall@20": float(recall.mean()), "ndcg@20": float(ndcg.mean())}


def search(pairs: np.ndarray, shape: tuple[int, int]) -> dict:
    """Return the best settings, with the fewest iterations that come close to their best Recall."""
    held = np.random.default_rng(0).random(len(pairs)) < 0.05
    train, valid = matrix_of(pairs[~held], shape), matrix_of(pairs[held], shape)

    def recall(settings: dict) -> float:
        return scores(fitted(train, settings), train, valid)["recall@20"]

    grid = (dict(zip(GRID, each, strict=True)) for each in itertools.product(*GRID.values()))
    best = max(grid, key=lambda each: recall(each | {"iterations": 7}))
    found = {count: recall(best | {"iterations": count}) for count in ITERATIONS}
    return best | {"iterations": min(x for x in found if found[x] > max(found.values()) - CLOSE)}


def main() -> None:
    train, test = (
        pl.read_parquet(Path(sys.argv[1]) / f"{x}.parquet").to_numpy() for x in ("train", "test")
    )
    shape = tuple(np.vstack([train, test]).max(axis=0) + 1)
    if len(sys.argv) == 2:
        print(json.dumps({"settings": search(train, shape)}))
        return
    model = fitted(known := matrix_of(train, shape), json.loads(sys.argv[2]))
    trained = time.time() - psutil.Process().create_time()
    print(
        json.dumps({"trained_after": trained, "test": scores(model, known, matrix_of(test, shape))})
    )


if __name__ == "__main__":
    main()
