"""The first sections of a model's report: whether it is worth using, and where it goes wrong."""

from dataclasses import replace

from graphmill.assessment.facts import title_of
from graphmill.blending.facts import MODEL, TITLES
from graphmill.objectives.objective import class_scored
from graphmill.report.section import Section, shown, table
from graphmill.runtime.memory import format_size
from graphmill.store.artifacts import Facts

_SPLITS = {"valid": "validation", "test": "test"}
_DIAGNOSES = "confusion", "precision and recall", "calibration", "predictions and labels"


def _verdict(result: Facts) -> Section:
    against = result.get("against_baselines")
    about = {
        "date": result["created"].replace("T", " ").replace("+00:00", " UTC"),
        "data": result["data"],
        "engine": result["engine"],
        "total time": f"{result['seconds']:,.1f} seconds",
        "peak memory": format_size(result["peak_memory_bytes"]),
    }
    stand_in, answers = result["stand_in"], result["answers_with"]
    about["answers with"] = "the trained model" if answers == MODEL else title_of(answers)
    if len(kept := result.get("blend", {})) > 1:
        about["a blend of"] = ", ".join(TITLES[name] for name in kept)
    first = against["text"] if against else "The model was not compared with a baseline."
    rows = [{"this job": name, "": value} for name, value in about.items()]
    why = [stand_in["text"]] if stand_in else []
    return table("Verdict", rows, first, *why, result["verdict"])


def _figure(result: Facts, name: str, split: str, metric: str) -> str:
    value = (result["metrics"] if name == MODEL else result["baselines"][name])[split][metric]
    ends = result.get("intervals", {}).get(name, {}).get(split, {}).get(metric)
    return shown(value) + (f" ({ends[0]:.3g} to {ends[1]:.3g})" if ends else "")


def _trained_figure(result: Facts, split: str, metric: str) -> dict[str, str]:
    """Return the trained model's figure under its title, if a baseline answers in its place."""
    if not (stand_in := result["stand_in"]):
        return {}
    return {"the trained model": shown(stand_in["trained_metrics"][split][metric])}


def _baselines(result: Facts) -> list[Section]:
    if not (against := result.get("against_baselines")):
        return []
    split, metric, words = against["split"], against["metric"], {"too_small": "too close to tell"}
    title = metric + class_scored(metric, result["positive_label"])
    own = _trained_figure(result, split, metric) or {
        "the model": _figure(result, MODEL, split, metric)
    }
    rows = [{"": name, title: figure, "the model": ""} for name, figure in own.items()]
    for name in result["baselines"]:
        verdict = against["leads"].get(name, {}).get("verdict", "")
        verdict = "answers with it" if name == result["answers_with"] else verdict
        figure = _figure(result, name, split, metric)
        rows.append({"": title_of(name), title: figure, "the model": words.get(verdict, verdict)})
    lines = [
        f"On the {_SPLITS[split]} split, with 95% intervals. The model and each baseline are compared "
        f"on the same {against['items']:,} items, so a lead can be clear though their intervals overlap.",
        *result.get("baselines_left_out", []),
    ]
    return [table("Baselines", rows, *lines)]


def _metrics(result: Facts) -> Section:
    split = (result.get("against_baselines") or {}).get("split", "test")
    rows = [
        {"metric": metric + class_scored(metric, result["positive_label"])}
        | {title: _figure(result, MODEL, x, metric) for x, title in _SPLITS.items()}
        | _trained_figure(result, split, metric)
        | {title_of(x): _figure(result, x, split, metric) for x in result.get("baselines", {})}
        for metric in result["metrics"]["test"]
    ]
    lines = [f"The baselines' figures are on the {_SPLITS[split]} split."] * bool(
        result.get("baselines")
    )
    if counts := result.get("evaluated", {}).get(split):
        lines += [
            f"Lists are scored for {counts['users']:,} users, of whom {counts['new_users']:,} are new, "
            f"and {counts['pairs']:,} pairs against random ones.",
            result["split"],
        ]
    return table("Metrics", rows, *lines)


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


def _errors(result: Facts, pictures: dict[str, str]) -> list[Section]:
    own = {name: pictures[name] for name in _DIAGNOSES if name in pictures}
    lines = _probabilities(result["calibration"]) if result.get("calibration") else []
    rows = [
        {x: y if isinstance(y, float | bool) else str(y) for x, y in row.items()}
        for row in result.get("worst_errors", [])
    ]
    line = "These are the held-out items that it got most wrong. Wrong labels often show up here."
    plots = [replace(Section("Errors and probabilities", lines), pictures=own)] * bool(own)
    return plots + [table("The worst errors", rows, line)] * bool(rows)


def _importance(result: Facts) -> list[Section]:
    if not (found := result.get("importance")):
        return []
    line = (
        f"These are shares of what moves the predictions for {found['examples']:,} validation items. "
        "They show what the model leans on, which need not be a cause."
    )
    return [
        table(title, [{kind: x["name"], "share": f"{x['share']:.1%}"} for x in found[key]], *lines)
        for title, key, kind, lines in (
            ("Columns that matter", "columns", "column", [line]),
            ("Links that matter", "links", "source", []),
        )
    ]


def _drift(result: Facts) -> Section:
    if not (drift := result["drift"]):
        return Section(
            "Drift", ["This is the first version, so there is none to compare its data with."]
        )
    changed = "has changed as follows" if drift["changes"] else "shows no change worth listing"
    return table("Drift", drift["changes"], f"Since {drift['since']}, the data {changed}.")


def findings_of(result: Facts, pictures: dict[str, str]) -> list[Section]:
    return [
        _verdict(result),
        *_baselines(result),
        *_errors(result, pictures),
        *_importance(result),
        _drift(result),
        _metrics(result),
    ]
