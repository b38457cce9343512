"""What the baselines, the blend's simple models and the report add to a whole job with default settings."""

import shutil
from pathlib import Path

from harness import GRAPHMILL, arguments, large_graph
from measure import measure
from report import gibibytes, publish

GROUPS = {
    "baselines": ("baselines", "assess"),
    "simple models": ("simple-models",),
    "report": ("plots", "importance"),
}


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("data", type=Path, help="a folder that holds the public datasets")
    args = parser.parse_args()
    jobs = {
        "Cora": ("sage", args.data / "cora"),
        "Amazon Photo": ("sage", args.data / "amazon-photo"),
        "Tolokers": ("sage", args.data / "tolokers"),
        "Kinship, as triples": ("kge", args.data / "kinship"),
        "4M nodes in 2 GiB": ("sage", large_graph(args.work), "--memory", "2GiB"),
    }
    store, rows = args.work / "baseline-cost-store", []
    for name, words in jobs.items():
        shutil.rmtree(store, ignore_errors=True)
        run = measure(
            [*GRAPHMILL, "train", *words, "--store", store, "--json"], cold=[words[1], store]
        )
        print(
            name,
            run["against_baselines"]["text"],
            {x["name"]: round(x["seconds"], 1) for x in run["stages"]},
        )
        whole = run["outside"]["seconds"]
        parts = (
            sum(x["seconds"] for x in run["stages"] if x["name"] in own) for own in GROUPS.values()
        )
        shares = (f"{each:.1f} s, {each / whole:.0%}" for each in parts)
        rows.append((name, f"{whole:.0f} s", *shares, gibibytes(run["outside"]["peak_bytes"])))
    shutil.rmtree(store)
    publish("baseline-cost", ("data", "the job", *GROUPS, "peak memory"), rows)


if __name__ == "__main__":
    main()
