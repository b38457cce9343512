"""GraphSAGE's test accuracy with default settings, as the mean of five seeds."""

from pathlib import Path
from statistics import mean, stdev

from harness import Results, arguments, one_server, print_table

import graphmill

DATASETS = ("cora", "citeseer", "pubmed", "amazon-photo")


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("data", type=Path, help=f"a folder with node tables for {DATASETS}")
    args = parser.parse_args()
    store, results, rows = args.work / "accuracy-store", Results(args.work / "accuracy.json"), []
    resources = graphmill.Resources(store=store)
    with one_server(store):
        for name in DATASETS:
            configs = (graphmill.SageConfig(seed=seed) for seed in range(5))
            results[name] = [
                graphmill.flows.train_sage(args.data / name, each, resources=resources)
                for each in configs
            ]
            scores = [
                [100 * run["metrics"][split]["accuracy"] for run in results[name]]
                for split in ("valid", "test")
            ]
            rows.append((name, *(f"{mean(each):.1f} ± {stdev(each):.1f}" for each in scores)))
    print_table(("dataset", "validation", "test"), rows)


if __name__ == "__main__":
    main()
