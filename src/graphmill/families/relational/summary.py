"""What `train relational` adds to a job's summary, to its printed lines and to its report."""

from dataclasses import replace
from typing import NotRequired

from graphmill.assessment.facts import Metrics, title_of
from graphmill.blending.facts import MODEL
from graphmill.engines.relational.config import RelationalConfig
from graphmill.families.relational.facts import Backtest, RecencyGroup, RelationalVersion
from graphmill.families.relational.schema_picture import schema_picture
from graphmill.families.relational.scoring import describe_time
from graphmill.ingest.database.schema import Schema
from graphmill.ingest.database.source import DatabaseSource
from graphmill.jobs.assessing import curve_remark, metric_lines, shown, threshold_lines
from graphmill.jobs.request import FinishedRun
from graphmill.report.section import FamilyPart, table
from graphmill.report.summary import TrainingSummary
from graphmill.store.artifacts import Facts

_TITLES = {"gnn": "the GNN", "trees": "the trees", "blend": "the blend of the GNN and the trees"}


class RelationalSummary(TrainingSummary):
    schema: Schema
    chosen: str
    candidates: dict[str, Facts]
    """Each model that was trained has its metrics here, by split."""
    by_recency: list[RecencyGroup]
    refit: Facts | None
    """The model that predicts has learned from this many `examples`, whose labels were known `until` then."""
    backtest: NotRequired[list[Backtest]]


def relational_summary(
    run: FinishedRun[DatabaseSource, RelationalConfig], common: TrainingSummary
) -> RelationalSummary:
    version: RelationalVersion = run["register"]
    read, facts, recency = run["ingest"].facts, version.facts, run.find("recency")
    examples = next(
        each for each in run.stages if each.stage == "examples"
    )  # the rest are backtests'
    chosen, refit = facts["settings"]["model"], facts.get("refit")
    summary: RelationalSummary = {
        **common,  # type: ignore[typeddict-item]
        "notes": [*read["notes"], *facts["notes"], *run.request.notes],
        "rows": read["rows"] + examples.facts["rows"],
        "answers_with": "trees"
        if chosen == "trees" and not common["stand_in"]
        else common["answers_with"],
        "schema": facts["database"]["schema"],
        "chosen": chosen,
        "candidates": facts["candidates"],
        "by_recency": recency.facts["groups"] if recency else [],
        "refit": {**refit, "until": describe_time(read, refit["until"])} if refit else None,
    }
    if backtests := run.find("backtest"):
        summary["backtest"] = backtests.facts["results"]
    return summary


def _last_event(group: RecencyGroup) -> str:
    start, stop = group["from_days"], group["to_days"]
    return f"{start:g} to {stop:g} days" if stop else f"over {start:g} days"


def _cells(metrics: Metrics) -> dict[str, str]:
    return {name: shown(name, value) for name, value in metrics.items()}


def _beside_baselines(backtest: Backtest, metric: str) -> dict[str, str]:
    figures = {"the model": backtest["metrics"]} | {
        title_of(x): y for x, y in backtest["baselines"].items()
    }
    return {name: shown(metric, each[metric]) for name, each in figures.items()}


def report_part(summary: RelationalSummary) -> FamilyPart:
    metric, sizes = summary["settings"]["metric"], summary["dataset"]
    models = [
        {"model": name, "kept": name == summary["chosen"]}
        | {f"{split} {metric}": figures[metric] for split, figures in splits.items()}
        for name, splits in summary["candidates"].items()
    ]
    links = [{"link": x, "rows that it resolves": y} for x, y in sizes["links"].items()]
    picture = schema_picture(summary["schema"], sizes["tables"])
    schema = replace(table("Schema", links), pictures={"schema": picture})
    remark = "The trees read summaries of each entity's history. The GNN reads the rows around it."
    on_models = [table("Models", models, remark)]
    if backtests := summary.get("backtest"):
        rows: list[Facts] = [
            {"from": x["time"], "examples": x["examples"]} | _beside_baselines(x, metric)
            for x in backtests
        ]
        remark = f"Each row has the {metric} of models that were trained on what was known by then."
        on_models.append(table("Backtest", rows, remark))
    if groups := summary["by_recency"]:
        rows = [
            {"since the last event": _last_event(group), "examples": group["examples"]}
            | _cells(group["metrics"])
            for group in groups
        ]
        remark = (
            "The test's examples. Those who left long ago are easy to call, and flatter the whole."
        )
        on_models.append(table("By recency", rows, remark))
    return FamilyPart(curve_remark(), on_models=on_models, on_data=[schema])


def detail_lines(summary: RelationalSummary) -> dict[str, str]:
    metric, settings, lines = summary["settings"]["metric"], summary["settings"], dict[str, str]()
    if "trees" in summary["candidates"]:
        lines["trees"] = f"{settings['tree_rounds']} rounds on {settings['features']:,} features"
        if "gnn" not in summary["candidates"]:
            lines["trees"] += "; no GNN was trained"
    scores = [
        f"{name} {score:.4g}"
        for name, each in summary["candidates"].items()
        if (score := each["valid"][metric]) is not None
    ]
    if "gnn" in summary["candidates"]:
        compared = f" (validation {metric}: {', '.join(scores)})" if scores else ""
        kept = "kept" if summary["answers_with"] in (MODEL, "trees") else "best trained"
        lines[kept] = _TITLES[summary["chosen"]] + compared
    lines |= threshold_lines(summary) | metric_lines(summary)
    figures = [
        f"{_last_event(group)} {shown(metric, group['metrics'][metric])} ({group['examples']:,})"
        for group in summary["by_recency"]
    ]
    if len(figures) > 1:
        lines["by recency"] = f"test {metric} by the last event's age: {'; '.join(figures)}"
    for number, each in enumerate(summary.get("backtest", ()), 1):
        beside = "; ".join(
            f"{name} {text}" for name, text in _beside_baselines(each, metric).items()
        )
        lines[f"backtest {number}"] = f"{metric} from {each['time']}: {beside}"
    if refit := summary["refit"]:
        lines["refitted"] = (
            f"on {refit['examples']:,} examples, with every label known by {refit['until']}"
        )
    return lines
