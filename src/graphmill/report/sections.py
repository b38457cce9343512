"""Puts a report's sections in order, and builds those that describe the run itself."""

from graphmill.objectives.objective import class_scored
from graphmill.report.findings import findings_of
from graphmill.report.section import FamilyPart, Section, table
from graphmill.report.summary import JobSummary, TrainingSummary
from graphmill.runtime.memory import format_size
from graphmill.store.artifacts import Facts


def _promotion(summary: TrainingSummary) -> list[Section]:
    decision = summary["promotion"]
    rows = [
        {"version": name, decision["metric"]: score, "held-out items": decision["items"]}
        for name, score in decision.get("scores", {}).items()
    ]
    if summary["outcome"] == "unchanged":  # the scores are of an earlier day's comparison
        return []
    start = f"It continued from {summary['parent']}." if summary["parent"] else "It started cold."
    return [table("Comparison", rows, start)]


def _tuning(summary: TrainingSummary) -> list[Section]:
    if not (found := summary.get("tuning")):
        return []
    rows = [
        {key: each[key] for key in ("trial", "state", "epochs", "score")} | each["settings"]
        for each in found["trials"]
    ]
    line = (
        f"Trial {found['best']} was kept. Trial 1 has the defaults."
        if rows
        else f"The settings are those tuned for {found['reused_from']}."
    )
    causes = dict.fromkeys(trial["cause"] for trial in found["trials"] if trial["cause"])
    return [table("Tuning", rows, line, *(f"A trial failed. {cause}" for cause in causes))]


def _learning(summary: TrainingSummary, drawn: dict[str, str], remark: str) -> Section:
    curves = "training loss", "validation score"
    pictures = {name: picture for name, picture in drawn.items() if name in curves}
    best, epochs = summary["best_epoch"], len(summary["epoch_seconds"])
    line = f"Epoch {best} of {epochs} was kept."
    if not best:
        line = "No epoch beat the head start, so its weights were kept."
    elif not pictures:
        line = "There was one epoch, or only trees were trained, so there is no curve."
    metric = summary["settings"]["metric"]
    if scored := class_scored(metric, summary["positive_label"]):
        line += f" The validation score is {metric}{scored}."
    seconds = sum(summary["epoch_seconds"]) + sum(summary["valid_seconds"])
    time = f"Training took {seconds:,.1f} seconds in all."
    if stops := summary["resumed_after"]:
        time += f" It was stopped, and resumed after epoch {', '.join(map(str, stops))}."
    why = [remark] if "validation score" in pictures else []
    return Section("Learning curves", [line, time, *why], pictures=pictures)


def _stages(summary: JobSummary) -> Section:
    rows = [
        {
            "stage": each["name"],
            "state": "cached" if each["cached"] else "built",
            "seconds": f"{each['seconds']:.2f}",
            "peak memory": each["peak_memory_bytes"] and format_size(each["peak_memory_bytes"]),
        }
        for each in summary["stages"]
    ]
    return table("Stages", rows)


def _dataset(summary: JobSummary) -> Section:
    counts = {name: each for name, each in summary["dataset"].items() if not isinstance(each, dict)}
    return table("Dataset", [counts], *summary["notes"])


def _settings(settings: Facts) -> Section:
    rows = [{"setting": name, "value": value} for name, value in settings.items()]
    return table("Settings", rows)


def job_sections(summary: JobSummary, metrics: Facts, settings: Facts) -> list[Section]:
    """Build the report of a job that trains no model."""
    return [table("Metrics", [metrics]), _dataset(summary), _stages(summary), _settings(settings)]


def model_sections(
    summary: TrainingSummary, pictures: dict[str, str], family: FamilyPart
) -> list[Section]:
    """Build a model's report from what its job returns, and from its plots as data: URLs."""
    columns = [table("Columns", summary["columns"])] if summary["columns"] else []
    rows, split = summary["breakdown"], "test" if summary["dataset"]["test"] else "validation"
    kind = next(iter(rows[0])) if rows else ""
    unit = {"nodes": "examples"} if "tables" in summary["dataset"] else {}
    texts = [{unit.get(x, x): y for x, y in row.items()} | {kind: str(row[kind])} for row in rows]
    breakdown = [table(f"By {kind}", texts, f"On the {split} split.")] if rows else []
    return [
        *findings_of(summary, pictures, family),
        *_promotion(summary),
        *family.on_models,
        _learning(summary, pictures, family.curve_remark),
        *_tuning(summary),
        *breakdown,
        _dataset(summary),
        *family.on_data,
        *columns,
        _stages(summary),
        _settings(summary["settings"]),
    ]
