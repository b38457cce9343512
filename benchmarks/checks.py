"""What the checks of a database cost, and whether they find what a person would remove by hand."""

import shutil
import time
from collections import Counter
from pathlib import Path

from harness import arguments, one_server
from relational import shop
from report import publish

import graphmill
from graphmill.ingest.database import build, linking

CHURN = {"entity": "customers", "outcome": "count(*) = 0", "events": "orders", "horizon": "30d"}
POSTS = {
    "entity": "Users",
    "outcome": "count(*) > 0",
    "events": "Posts.OwnerUserId",
    "horizon": "91d",
}
AS_OF_THE_DUMP = {
    "Users": "Reputation Views UpVotes DownVotes LastAccessDate",
    "Posts": "Score ViewCount AnswerCount CommentCount FavoriteCount AcceptedAnswerId ClosedDate "
    "CommunityOwnedDate LastActivityDate LastEditDate LastEditorUserId",
    "Comments": "Score",
    "Tags": "Count",
}
CHECK_STAGES = "kept-cells", "changed-cells", "giveaways"


def train(data: Path, store: Path, name: str, **question: object) -> dict:
    read, resources = graphmill.DatabaseOptions(**question), graphmill.Resources(store=store)
    return graphmill.flows.train_relational(data, name=name, read=read, resources=resources)


def leaks(data: Path, work: Path) -> None:
    store, rows = work / "checks-store", []
    shutil.rmtree(store, ignore_errors=True)
    ways = {
        "as published": None,
        "late columns removed by hand": "ignore",
        "late columns trusted": "fixed",
    }
    for title, entry in ways.items():
        sections = (f"[tables.{x}]\n{entry} = {y.split()}\n" for x, y in AS_OF_THE_DUMP.items())
        (schema := work / "checks-schema.toml").write_text("".join(sections) if entry else "")
        done = train(
            data / "stackexchange-travel", store, f"job-{len(rows)}", schema=schema, **POSTS
        )
        found = sum(len(table.get("late_reasons", ())) for table in done["schema"].values())
        rows.append((title, str(found), f"{done['metrics']['test']['roc_auc']:.3f}"))
    shutil.rmtree(store)
    publish("late-columns", ("Stack Exchange", "columns and links found late", "test AUC"), rows)


def cost(data: Path, work: Path) -> None:
    """Time the checks inside one whole job. Counting the days of each column of times is one of them."""
    store, folder, spent = work / "checks-store", shop(work, 10), Counter[str]()

    def timed(module: object, name: str) -> None:
        function = getattr(module, name)

        def run(*given: object) -> object:
            start = time.perf_counter()
            result = function(*given)
            spent[name] += time.perf_counter() - start
            return result

        setattr(module, name, run)

    timed(build, "check_export")
    timed(linking, "_timeline")
    shutil.rmtree(store, ignore_errors=True)
    train(Path(__file__).parents[1] / "data" / "shop", store, "compiling", **CHURN)
    spent.clear()
    start = time.perf_counter()
    done = train(folder, store, "large", **CHURN)
    whole = time.perf_counter() - start
    shutil.rmtree(store)
    checks = spent.total() + sum(x["seconds"] for x in done["stages"] if x["name"] in CHECK_STAGES)
    rows = f"{sum(done['dataset']['tables'].values()):,}"
    row = rows, f"{whole:.1f} s", f"{checks:.2f} s", f"**{checks / (whole - checks):.1%}**"
    publish("checks-cost", ("rows", "whole job", "its checks", "they add"), [row])


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds stackexchange-travel")
    parser.add_argument("--only", choices=["leaks", "cost"])
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    with one_server(args.work / "checks-server"):
        for part in (leaks, cost):
            if args.only in (None, part.__name__):
                part(args.data.resolve(), args.work)


if __name__ == "__main__":
    main()
