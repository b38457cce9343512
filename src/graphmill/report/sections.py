"""What a report says."""

from dataclasses import dataclass, field, replace
from typing import Any

from graphmill.objectives.objective import class_scored
from graphmill.report.curves import curve
from graphmill.report.schema_picture import schema_picture
from graphmill.runtime.memory import format_size
from graphmill.store.artifacts import Facts

MOST_ROWS = 100


@dataclass(frozen=True)
class Section:
    """All text is plain, and may be a user's."""

    title: str
    lines: list[str] = field(default_factory=list)
    rows: list[dict[str, str]] = field(default_factory=list)
    pictures: dict[str, str] = field(default_factory=dict)
    """This maps each caption to an SVG, as a data: URL."""


def _shown(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int | float):
        return f"{value:,}" if isinstance(value, int) else f"{value:.4g}"
    return "" if value is None else str(value)


def _table(title: str, rows: list[Facts], *lines: str) -> Section:
    more = [f"The first {MOST_ROWS} of {len(rows):,} rows."] * (len(rows) > MOST_ROWS)
    cells = [{name: _shown(value) for name, value in row.items()} for row in rows[:MOST_ROWS]]
    return Section(title, [*lines, *more], cells)


def _promotion(result: Facts) -> Section:
    decision = result["promotion"]
    rows = [
        {"version": name, decision["metric"]: score, "held-out items": decision["items"]}
        for name, score in decision.get("scores", {}).items()
    ]
    if result["outcome"] == "unchanged":  # the scores are of an earlier day's comparison
        return Section("Comparison", [result["verdict"]])
    start = f"It continued from {result['parent']}." if result["parent"] else "It started cold."
    return _table("Comparison", rows, result["verdict"], start)


def _metrics(result: Facts) -> Section:
    positive = result["positive_label"]
    rows = [
        {"split": split}
        | {name + class_scored(name, positive): value for name, value in figures.items()}
        for split, figures in result["metrics"].items()
    ]
    return _table("Metrics", rows)


def _baselines(result: Facts) -> list[Section]:
    if "evaluated" not in result:
        return []
    split = "test" if result["evaluated"]["test"]["users"] else "valid"
    scored = {"the model": result["metrics"]} | result["baselines"]
    rows = [
        {"metric": x} | {name.replace("_", " "): y[split][x] for name, y in scored.items()}
        for x in result["metrics"][split]
    ]
    counts = result["evaluated"][split]
    line = (
        f"On the {'test' if split == 'test' else 'validation'} split: lists for {counts['users']:,} users, "
        f"of whom {counts['new_users']:,} are new, and {counts['pairs']:,} pairs against random ones."
    )
    return [_table("Against simple rules", rows, line, result["split"])]


def _candidates(result: Facts) -> list[Section]:
    metric = result["settings"]["metric"]
    rows = [
        {"model": name, "kept": name == result["chosen"]}
        | {f"{split} {metric}": figures[metric] for split, figures in splits.items()}
        for name, splits in result.get("candidates", {}).items()
    ]
    line = "The trees see only summaries of each entity's own history, and are the baseline."
    return [_table("Models", rows, line)] if rows else []


def _schema(result: Facts) -> list[Section]:
    if "schema" not in result:
        return []
    sizes = result["dataset"]
    picture = schema_picture(result["schema"], sizes["tables"])
    rows = [
        {"link": name, "rows that it resolves": count} for name, count in sizes["links"].items()
    ]
    return [replace(_table("Schema", rows), pictures={"schema": picture})]


def learning_curves(losses: list[float], scores: list[Any], marked: int) -> dict[str, str]:
    """Draw the loss and, if there is one, the validation score, with a dot at the epoch `marked`."""
    series = {"training loss": losses, "validation score": scores}
    return {name: curve(name, each, marked) for name, each in series.items() if None not in each}


def _learning(result: Facts) -> Section:
    pictures = learning_curves(
        result["loss_by_epoch"], result["valid_by_epoch"], result["best_epoch"]
    )
    line = f"Epoch {result['best_epoch']} of {len(result['epoch_seconds'])} was kept."
    metric = result["settings"]["metric"]
    if scored := class_scored(metric, result["positive_label"]):
        line += f" The validation score is {metric}{scored}."
    seconds = sum(result["epoch_seconds"]) + sum(result["valid_seconds"])
    time = f"Training took {seconds:,.1f} seconds in all."
    if stops := result["resumed_after"]:
        time += f" It was stopped, and resumed after epoch {', '.join(map(str, stops))}."
    return Section("Learning curves", [line, time], pictures=pictures)


def _stages(result: Facts) -> Section:
    rows = [
        {
            "stage": each["name"],
            "state": "cached" if each["cached"] else "built",
            "seconds": f"{each['seconds']:.2f}",
            "peak memory": each["peak_memory_bytes"] and format_size(each["peak_memory_bytes"]),
        }
        for each in result["stages"]
    ]
    return _table("Stages", rows)


def sections_of(result: Facts) -> list[Section]:
    """Build a report's sections from what a job returns."""
    counts = {name: each for name, each in result["dataset"].items() if not isinstance(each, dict)}
    dataset = _table("Dataset", [counts], *result["notes"])
    columns = [_table("Columns", result["columns"])] if result.get("columns") else []
    settings = _table(
        "Settings",
        [{"setting": name, "value": value} for name, value in result["settings"].items()],
    )
    if "model" not in result:
        return [_table("Metrics", [result["metrics"]]), dataset, _stages(result), settings]
    rows, split = result["breakdown"], "test" if result["dataset"]["test"] else "validation"
    kind = next(iter(rows[0])) if rows else ""
    texts = [row | {kind: str(row[kind])} for row in rows]
    breakdown = [_table(f"By {kind}", texts, f"On the {split} split.")] if rows else []
    return [
        _promotion(result),
        *(_baselines(result) or [_metrics(result)]),
        *_candidates(result),
        _learning(result),
        *breakdown,
        dataset,
        *_schema(result),
        *columns,
        _stages(result),
        settings,
    ]
