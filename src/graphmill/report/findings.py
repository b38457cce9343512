"""The first sections of a model's report: whether it is worth using, and where it goes wrong."""

from graphmill.assessment.facts import title_of
from graphmill.blending.facts import MODEL
from graphmill.objectives.objective import TOTAL_ERROR, class_scored
from graphmill.report.section import FamilyPart, Section, shown, table
from graphmill.report.summary import TrainingSummary, compared_split, coverage_lines, figure_text
from graphmill.runtime.memory import format_size
from graphmill.store.artifacts import Facts

_SPLITS = {"valid": "validation", "test": "test"}
_DIAGNOSES = "confusion", "precision and recall", "calibration", "predictions and labels"


def _verdict(summary: TrainingSummary, family: FamilyPart) -> Section:
    against = summary["against_baselines"]
    about = {
        "question": summary["question"],
        "date": summary["created"].replace("T", " ").replace("+00:00", " UTC"),
        "data": summary["data"],
        "engine": summary["engine"],
        "total time": f"{summary['seconds']:,.1f} seconds",
        "peak memory": format_size(summary["peak_memory_bytes"]),
    }
    stand_in, answers = summary["stand_in"], summary["answers_with"]
    about["answers with"] = "the trained model" if answers == MODEL else title_of(answers)
    first = against["text"] if against else "The model was not compared with a baseline."
    rows = [{"this job": name, "": value} for name, value in (about | family.about).items()]
    why = [stand_in["text"]] if stand_in else []
    return table("Verdict", rows, first, *why, summary["verdict"])


def _percentage(value: float | None) -> str:
    return "" if value is None else f"{value:+z.1%}"


def _figure(summary: TrainingSummary, name: str, split: str, metric: str) -> str:
    if metric == TOTAL_ERROR:
        return figure_text(summary, name, split, metric, _percentage, _percentage)
    return figure_text(summary, name, split, metric, shown, "{:.3g}".format)


def _trained_figure(summary: TrainingSummary, split: str, metric: str) -> dict[str, str]:
    """Return the trained model's figure under its title, if a baseline answers in its place."""
    if not (stand_in := summary["stand_in"]):
        return {}
    show = _percentage if metric == TOTAL_ERROR else shown
    return {"the trained model": show(stand_in["trained_metrics"][split][metric])}


def _baselines(summary: TrainingSummary) -> list[Section]:
    if not (against := summary["against_baselines"]):
        return []
    split, metric = against["split"], against["metric"]
    words = {"too_small": "too close to tell"}
    title = metric + class_scored(metric, summary["positive_label"])
    figures = _trained_figure(summary, split, metric) or {
        "the model": _figure(summary, MODEL, split, metric)
    }
    rows = [{"": name, title: figure, "the model": ""} for name, figure in figures.items()]
    for name in summary["baselines"]:
        verdict: str = against["leads"][name]["verdict"] if name in against["leads"] else ""
        verdict = "answers with it" if name == summary["answers_with"] else verdict
        figure = _figure(summary, name, split, metric)
        rows.append({"": title_of(name), title: figure, "the model": words.get(verdict, verdict)})
    lines = [
        f"On the {_SPLITS[split]} split, with 95% intervals. The model and each baseline are compared "
        f"on the same {against['items']:,} items, so a lead can be clear though their intervals overlap.",
        *summary["baselines_left_out"],
    ]
    return [table("Baselines", rows, *lines)]


def _metrics(summary: TrainingSummary, family: FamilyPart) -> Section:
    split = compared_split(summary)
    rows = [
        {"metric": metric + class_scored(metric, summary["positive_label"])}
        | {title: _figure(summary, MODEL, key, metric) for key, title in _SPLITS.items()}
        | _trained_figure(summary, split, metric)
        | {title_of(name): _figure(summary, name, split, metric) for name in summary["baselines"]}
        for metric in summary["metrics"]["test"]
    ]
    remark = f"The baselines' figures are on the {_SPLITS[split]} split."
    lines = [remark] if summary["baselines"] else []
    lines += [f"The {name} {text}." for name, text in coverage_lines(summary).items()]
    return table("Metrics", rows, *lines, *family.metric_remarks)


def _probabilities(calibration: Facts) -> list[str]:
    of = "what is flagged" if calibration["of"] == "flagged" else "the likeliest class"
    brier = ", ".join(
        f"{'the model' if name == MODEL else title_of(name)} {value:.4g}"
        for name, value in calibration["brier"].items()
    )
    lines = [
        f"The mean probability of {of} is {calibration['mean_probability']:.3g}, and its true rate is "
        f"{calibration['true_rate']:.3g}. Brier scores, where lower is better: {brier}."
    ]
    if flags := calibration.get("threshold"):
        lines.append(f"It is flagged from a probability of {flags['probability']:.3g} on.")
    return lines


def _errors(summary: TrainingSummary, pictures: dict[str, str]) -> list[Section]:
    figures = {name: pictures[name] for name in _DIAGNOSES if name in pictures}
    calibration = summary.get("calibration")
    lines = _probabilities(calibration) if calibration else []
    rows = [
        {x: y if isinstance(y, float) or x == "has it" else str(y) for x, y in row.items()}
        for row in summary["worst_errors"]
    ]
    line = "These are the held-out items that it got most wrong. Wrong labels often show up here."
    plots = [Section("Errors and probabilities", lines, pictures=figures)] if figures else []
    return plots + ([table("The worst errors", rows, line)] if rows else [])


def _importance(summary: TrainingSummary) -> list[Section]:
    if not (found := summary["importance"]):
        return []
    line = (
        f"These are shares of what moves the predictions for {found['examples']:,} validation items. "
        "They show what the model leans on, which need not be a cause."
    )
    columns = [{"column": row["name"], "share": f"{row['share']:.1%}"} for row in found["columns"]]
    links = [{"source": row["name"], "share": f"{row['share']:.1%}"} for row in found["links"]]
    tables = [table("Columns that matter", columns, line), table("Links that matter", links)]
    summaries = [
        {"summary": x["name"], "share": f"{x['share']:.1%}"} for x in found.get("features", ())
    ]
    return tables + ([table("Summaries that matter", summaries)] if summaries else [])


def _drift(summary: TrainingSummary) -> Section:
    if not (drift := summary["drift"]):
        line = "This is the first version, so there is none to compare its data with."
        return Section("Drift", [line])
    changed = "has changed as follows" if drift["changes"] else "shows no change worth listing"
    return table("Drift", drift["changes"], f"Since {drift['since']}, the data {changed}.")


def findings_of(
    summary: TrainingSummary, pictures: dict[str, str], family: FamilyPart
) -> list[Section]:
    return [
        _verdict(summary, family),
        *_baselines(summary),
        *_errors(summary, pictures),
        *_importance(summary),
        _drift(summary),
        _metrics(summary, family),
    ]
