"""The graph transformer: speed against PyG and DGL, and two large runs."""

import sys
from pathlib import Path
from statistics import median

import numpy as np
from harness import GRAPHMILL, KEEP_MEMORY, PEERS, Results, large_graph, peer_python, run_parts
from make_graph import make_graph
from measure import measure
from report import Side, gibibytes, publish, record

from graphmill.engines.transformer.kernels.pattern import induced_lists
from graphmill.graph.csr import Graph

TOKENS = 65_536


def train(data: Path, store: Path, *flags: object) -> dict:
    return measure(
        [*GRAPHMILL, "train", "transformer", data, "--store", store, "--json", *flags],
        cold=[data, store],
    )


def generated(work: Path, nodes: int) -> Path:
    if not ((folder := work / f"graph-{nodes}") / "test_idx.npy").exists():
        make_graph(folder, nodes, 64)
    return folder


def speed(work: Path, store: Path, results: Results) -> None:
    """Every side gets the same edges, in the cluster order."""
    stages = train(generated(work, TOKENS), store, "--epochs", 1)["stages"]
    lists = induced_lists(
        Graph(Path(next(each["path"] for each in stages if each["name"] == "layout"))), 0, TOKENS
    )
    for name, array in lists._asdict().items():
        np.save(store / f"{name}.npy", array)
    # Forward and back, an edge takes 7 products of 64, and a token's layer 18 of 64 x 64.
    attention, sides = 7 * 64 * len(lists.ids), {}
    least = {"attention": attention, "step": 4 * (attention + 18 * 64 * 64 * TOKENS)}
    contests = {
        "graphmill_attention": (),
        "pyg_attention": ("PyG, gather and scatter", 12),
        "dgl_attention": ("DGL 2.3, fused", 2),
        "graphmill_step": (),
        "pyg_step": ("PyG's `TransformerConv`", 6),
    }
    for side, peer in contests.items():
        library, kind = side.split("_")
        python = peer_python(work, "dgl") if library == "dgl" else sys.executable
        command = [python, PEERS / "transformer_sides.py", side, store]
        results[side] = run = measure(command, **(KEEP_MEMORY if peer else {}))
        # Keeping freed memory makes the peers faster and larger, so their memory is taken without it.
        peak = (measure([*command, "--repeats", 0]) if peer else run)["peak_bytes"]
        sides[side] = Side(run["seconds"], peak, f"{run['result']:.6g}" * (kind == "attention"))
        if peer:
            both = sides[f"graphmill_{kind}"], sides[side]
            record(work, f"transformer {kind}", peer[0], *both, peer[1], float32=least[kind])
    for beta in (1, 1000):
        command = [sys.executable, PEERS / "transformer_sides.py", "graphmill_attention", store]
        results[f"beta {beta}"] = run = measure([*command, "--beta", beta])
        size = f"{run['pairs']:,} pairs, {run['edges_kept']:.0%} of edges"
        print(f"reformed at beta {beta}: {run['seconds']:.3f} s, {size}")


def reformation(work: Path, store: Path, results: Results) -> None:
    """Train with and without it, three times in turn, on a graph where the plan lets it run."""
    data, runs = generated(work, TOKENS), {"without": [], "with `--reform`": []}
    for seed in range(3):
        for own, flags in zip(runs.values(), ((), ("--reform",)), strict=True):
            own.append(train(data, store, "--epochs", 20, "--seed", seed, *flags))
    results["runs"] = runs
    rows = [
        (
            name,
            f"{median(median(x['epoch_seconds']) for x in own):.3f}",
            f"{median(x['edges_kept']['reformation'] for x in own):.0%}",
            f"{median(x['metrics']['valid']['accuracy'] for x in own):.1%}",
        )
        for name, own in runs.items()
    ]
    publish("reformation", ("", "seconds a step", "edges kept", "validation"), rows)


def scale(work: Path, store: Path, results: Results) -> None:
    runs = {
        "64 features": (generated(work, 1 << 20), "--sequence-length", 1 << 20, "--epochs", 2),
        "GraphSAGE's, at 3 GiB": (large_graph(work), "--memory", "3GiB", "--epochs", 3),
    }
    rows = []
    for name, (data, *flags) in runs.items():
        results[name] = run = train(data, store, *flags)
        settings, epochs = run["settings"], run["epoch_seconds"]
        rows.append(
            {
                "generated graph": name,
                "sequences": f"{settings['sequences']} of {settings['sequence_length']:,} nodes",
                "edges kept": f"{run['edges_kept']['sequences']:.0%}",
                "epochs": len(epochs),
                "seconds an epoch": f"{median(epochs):.1f}",
                "test accuracy": f"{run['metrics']['test']['accuracy']:.1%}",
                "peak memory": gibibytes(run["outside"]["peak_bytes"]),
            }
        )
    publish("scale of transformers", list(rows[0]), [list(row.values()) for row in rows])


if __name__ == "__main__":
    run_parts("transformer", __doc__, speed, reformation, scale)
