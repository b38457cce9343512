"""What a report says."""

from dataclasses import replace

from graphmill.objectives.objective import class_scored
from graphmill.report.findings import findings_of
from graphmill.report.schema_picture import schema_picture
from graphmill.report.section import Section, table
from graphmill.runtime.memory import format_size
from graphmill.store.artifacts import Facts


def _promotion(result: Facts) -> list[Section]:
    decision = result["promotion"]
    rows = [
        {"version": name, decision["metric"]: score, "held-out items": decision["items"]}
        for name, score in decision.get("scores", {}).items()
    ]
    if result["outcome"] == "unchanged":  # the scores are of an earlier day's comparison
        return []
    start = f"It continued from {result['parent']}." if result["parent"] else "It started cold."
    return [table("Comparison", rows, start)]


def _candidates(result: Facts) -> list[Section]:
    metric = result["settings"]["metric"]
    rows = [
        {"model": name, "kept": name == result["chosen"]}
        | {f"{split} {metric}": figures[metric] for split, figures in splits.items()}
        for name, splits in result.get("candidates", {}).items()
    ]
    line = "The trees see only summaries of each entity's own history, and are the baseline."
    return [table("Models", rows, line)] if rows else []


def _schema(result: Facts) -> list[Section]:
    if "schema" not in result:
        return []
    sizes = result["dataset"]
    picture = schema_picture(result["schema"], sizes["tables"])
    rows = [
        {"link": name, "rows that it resolves": count} for name, count in sizes["links"].items()
    ]
    return [replace(table("Schema", rows), pictures={"schema": picture})]


def _why_the_curve_differs(result: Facts) -> str:
    if result["engine"] == "links":
        return (
            "The curve differs from the table of metrics. It scores the vectors alone, on pairs that "
            "are held out of training, and the table scores the whole model on the validation split."
        )
    later = "calibrated or blended afterwards" if "calibration" in result else "ranked in full"
    return (
        "The curve differs from the table of metrics, since it uses at most half of validation. The other "
        f"half is kept for promotion. The table uses both halves, with the model {later}."
    )


def _tuning(result: Facts) -> list[Section]:
    if not (found := result.get("tuning")):
        return []
    rows = [
        {x: each[x] for x in ("trial", "state", "epochs", "score")} | each["settings"]
        for each in found["trials"]
    ]
    line = (
        f"Trial {found['best']} was kept. Trial 1 has the defaults."
        if rows
        else f"The settings are those tuned for {found['reused_from']}."
    )
    causes = dict.fromkeys(f"A trial failed. {x['cause']}" for x in found["trials"] if x["cause"])
    return [table("Tuning", rows, line, *causes)]


def _learning(result: Facts, drawn: dict[str, str]) -> Section:
    pictures = {x: y for x, y in drawn.items() if x in ("training loss", "validation score")}
    line = f"Epoch {result['best_epoch']} of {len(result['epoch_seconds'])} was kept."
    line = (
        line if result["best_epoch"] else "No epoch beat the head start, so its weights were kept."
    )
    metric = result["settings"]["metric"]
    if scored := class_scored(metric, result["positive_label"]):
        line += f" The validation score is {metric}{scored}."
    seconds = sum(result["epoch_seconds"]) + sum(result["valid_seconds"])
    time = f"Training took {seconds:,.1f} seconds in all."
    if stops := result["resumed_after"]:
        time += f" It was stopped, and resumed after epoch {', '.join(map(str, stops))}."
    why = [_why_the_curve_differs(result)] * ("validation score" in pictures)
    return Section("Learning curves", [line, time, *why], pictures=pictures)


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
    return table("Stages", rows)


def sections_of(result: Facts, pictures: dict[str, str]) -> list[Section]:
    """Build a report's sections from what a job returns, and from its plots as data: URLs."""
    counts = {name: each for name, each in result["dataset"].items() if not isinstance(each, dict)}
    dataset = table("Dataset", [counts], *result["notes"])
    columns = [table("Columns", result["columns"])] if result.get("columns") else []
    settings = table(
        "Settings",
        [{"setting": name, "value": value} for name, value in result["settings"].items()],
    )
    if "model" not in result:
        return [table("Metrics", [result["metrics"]]), dataset, _stages(result), settings]
    rows, split = result["breakdown"], "test" if result["dataset"]["test"] else "validation"
    kind = next(iter(rows[0])) if rows else ""
    texts = [row | {kind: str(row[kind])} for row in rows]
    breakdown = [table(f"By {kind}", texts, f"On the {split} split.")] if rows else []
    return [
        *findings_of(result, pictures),
        *_promotion(result),
        *_candidates(result),
        _learning(result, pictures),
        *_tuning(result),
        *breakdown,
        dataset,
        *_schema(result),
        *columns,
        _stages(result),
        settings,
    ]
