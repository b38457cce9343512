"""GraphSAGE's test accuracy with default settings, on raw features and on codes, and its plot.

Raw features and default codes are the mean of five seeds; higher ratios use fewer, as the table says.
"""

from contextlib import ExitStack
from pathlib import Path
from statistics import mean, pstdev

from harness import GRAPHMILL, Results, arguments, large_graph, one_server, print_table
from measure import measure
from report import gibibytes

import graphmill

HIGHER_RATIOS = {
    "cora": (250, 500),
    "citeseer": (400, 800),
    "pubmed": (100, 200),
    "amazon-photo": (64, 128),
    "generated": (128,),
}


def small_runs(
    folder: Path, store: Path, codes: graphmill.QuantizeConfig | None, seeds: int
) -> list[dict]:
    resources = graphmill.Resources(store=store)
    return [
        graphmill.flows.train_sage(
            folder,
            graphmill.SageConfig(seed=seed),
            quantize=codes,
            blend=False,
            resources=resources,
        )
        for seed in range(seeds)
    ]


def large_run(work: Path, codes: graphmill.QuantizeConfig | None) -> dict:
    graph, store = large_graph(work), work / "sage-store"
    flags = ("--ratio", codes.ratio) if codes and codes.ratio else ("--quantize",) * bool(codes)
    settings = ("--epochs", 10, "--patience", 0, "--memory", "2GiB", "--no-blend", "--json")
    return measure(
        [*GRAPHMILL, "train", "sage", graph, "--store", store, *settings, *flags],
        cold=[graph, store],
    )


def ratio_of(runs: list[dict]) -> float:
    codes = runs[0].get("quantization")
    return codes["metrics"]["compression_ratio"] if codes else 1.0


def scores_of(runs: list[dict], split: str) -> list[float]:
    return [100 * run["metrics"][split]["accuracy"] for run in runs]


def plot(curves: dict[str, list[list[dict]]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(2.5 * len(curves), 2.8), layout="constrained")
    for axes, (name, points) in zip(
        figure.subplots(1, len(curves), squeeze=False)[0], curves.items(), strict=True
    ):
        raw, *coded = sorted((ratio_of(runs), mean(scores_of(runs, "test"))) for runs in points)
        axes.axhspan(raw[1] - 1, raw[1], color="0.88")
        axes.plot(*zip(raw, *coded, strict=True), "o-")
        axes.set(title=name, xscale="log", xlabel="ratio on disk")
    figure.supylabel("test accuracy, %")
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("data", type=Path, help="a folder that holds the public datasets' tables")
    parser.add_argument("--datasets", nargs="+", choices=HIGHER_RATIOS, default=list(HIGHER_RATIOS))
    parser.add_argument("--raw-only", action="store_true", help="leave out the codes and the plot")
    args = parser.parse_args()
    store, results, rows = args.work / "accuracy-store", Results(args.work / "accuracy.json"), []
    server = ExitStack()
    server.enter_context(one_server(store))
    for name in sorted(args.datasets, key="generated".__eq__):
        higher = [(graphmill.QuantizeConfig(ratio=ratio), 2) for ratio in HIGHER_RATIOS[name]]
        points = [(None, 5), (graphmill.QuantizeConfig(), 5), *higher][
            : 1 if args.raw_only else None
        ]
        if name == "generated":
            server.close()  # its jobs start their own, so that it counts in their memory
            results[name] = [[large_run(args.work, codes)] for codes, _ in points]
        else:
            results[name] = [small_runs(args.data / name, store, *point) for point in points]
        for runs in results[name]:
            scores = (scores_of(runs, split) for split in ("valid", "test"))
            shown = [
                f"{mean(each):.1f}" + f" ± {pstdev(each):.1f}" * (len(each) > 1) for each in scores
            ]
            peak = gibibytes(runs[0]["outside"]["peak_bytes"]) if "outside" in runs[0] else ""
            rows.append(
                (
                    name,
                    f"{ratio_of(runs):.1f}",
                    len(runs),
                    *shown,
                    peak,
                )
            )
    server.close()
    print_table(("dataset", "ratio", "seeds", "validation", "test", "peak memory"), rows)
    if not args.raw_only:
        plot(results, args.work / "accuracy.png")


if __name__ == "__main__":
    main()
