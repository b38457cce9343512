"""A graph of dated nodes, as it is exported on some day. Each node links to some from the weeks before."""

import numpy as np
import polars as pl

START = np.datetime64("2023-01-01")
DAILY, LONGEST = 10, 400


def payments(days=300, late=False, seed=0):
    """With `late`, c1 counts a node's edges so far, and c2 is the date of its last."""
    random, count = np.random.default_rng(seed), DAILY * LONGEST
    day, amount = np.arange(count) // DAILY, random.lognormal(3, 1, count)
    label = (np.log(amount) + random.normal(0, 1.5, count) > 3.5).astype(int)
    sources = np.repeat(np.arange(DAILY, count), 12)
    targets = DAILY * day[sources] - 1 - random.integers(600, size=len(sources))
    kept = (targets >= 0) & (random.random(len(sources)) < 0.15 + 0.6 * label[targets])
    kept &= day[sources] < days
    sources, targets = sources[kept], targets[kept]
    nodes = pl.DataFrame(
        {
            "id": np.arange(count),
            "label": label,
            "date": START + day,
            "amount": amount,
            "channel": random.choice(["web", "shop", "phone"], count),
            "due": START + day + random.integers(20, 40, count),
        }
    )
    if late:
        last = day.copy()
        np.maximum.at(last, targets, day[sources])
        nodes = nodes.with_columns(c1=np.bincount(targets, minlength=count), c2=START + last)
    edges = pl.DataFrame({"source": sources, "target": targets, "date": START + day[sources]})
    return nodes[: DAILY * days], edges


def save(folder, nodes, edges):
    folder.mkdir(exist_ok=True)
    nodes.write_csv(folder / "nodes.csv"), edges.write_csv(folder / "edges.csv")
    return folder
