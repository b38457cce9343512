"""Builds a training job's summary from its stages, and the lines that the command prints of it."""

import os
import socket
from typing import Any

from graphmill.assessment.facts import AssessedFacts, stand_in_of, title_of
from graphmill.blending.facts import MODEL
from graphmill.jobs import assessing
from graphmill.jobs.assessing import with_interval
from graphmill.jobs.request import C, FinishedRun, S
from graphmill.jobs.tuning import earlier_winner
from graphmill.monitoring.findings import findings_in, realized_in_words
from graphmill.prediction.family import trained_model
from graphmill.release.drift import drift_of
from graphmill.release.facts import MonitorFacts, PredictionFacts
from graphmill.release.lineage import Recipe
from graphmill.release.outcome import outcome_of
from graphmill.report.summary import JobSummary, OccasionalKeys, TrainingSummary, WrittenPredictions
from graphmill.runtime.addresses import shown
from graphmill.runtime.memory import format_size
from graphmill.runtime.settings import flag
from graphmill.store.artifacts import Artifact
from graphmill.store.ledger import Ledger
from graphmill.store.ownership import JOB_FILE, PAGE, REPORT
from graphmill.store.registry import reference
from graphmill.store.version_facts import PromotionFacts, Version, WorkerFacts
from graphmill.training.loop import epochs_of


def _workers(run: FinishedRun[S, C]) -> list[WorkerFacts]:
    """List who trained the model or, for trees alone, who computed their features."""
    version: Version = run["register"]
    counts = epochs_of(version.facts)[-1].counts
    every = counts.get("examples") or version.facts["dataset"].get("train")
    spread = (stage.facts.get("workers") for stage in map(run.find, ("train", "features")) if stage)
    alone = [{"node": socket.gethostname(), "examples": None, "bytes_fetched": 0}]
    workers: list[Any] = next(filter(None, spread), alone)
    return [each | {"examples": every} if each["examples"] is None else each for each in workers]


def training_summary(run: FinishedRun[S, C], common: JobSummary, recipe: Recipe) -> TrainingSummary:
    """Add a version's results to `common`. A resumed job's times include its earlier epochs."""
    version: Version = run["register"]
    decision: Artifact[PromotionFacts] = run["promote"]
    assessed: Artifact[AssessedFacts] = run.find("assess") or run["evaluate"]
    written: Artifact[PredictionFacts] | None = run.find("predict")
    baselines, importance = run.find("baselines"), run.find("importance")
    request, facts, assessment = run.request, version.facts, assessed.facts["assessment"]
    model, epochs = trained_model(version), epochs_of(facts)
    outcome, verdict = outcome_of(version, decision)
    stops = [number for number, epoch in enumerate(epochs, 1) if epoch.resumed]
    if stops and (trained := run.find("train")) and not trained.cached:
        # The stage's own time leaves out the epochs from before it was resumed.
        before = sum(each.seconds + each.valid_seconds for each in epochs[: stops[-1]])
        trained.seconds += before
        stages = [each.as_stage() for each in run.stages]
        common = common | {"stages": stages, "seconds": common["seconds"] + before}
    delivered: WrittenPredictions | None = None
    if written:
        delivered = {"path": shown(written.path), "model": written.facts["model"]}
        if request.retrain.table is not None:
            delivered["table"] = request.retrain.table
    monitored: Artifact[MonitorFacts] | None = run.find("monitor")
    realized = findings_in(Ledger(request.job.store, request.name))["realized"] if monitored else []
    occasional: OccasionalKeys = {}
    if "calibration" in assessment:
        occasional["calibration"] = assessment["calibration"]
    if tuned := run.find("tune"):
        occasional["tuning"] = tuned.facts["tuning"]
    elif earlier := earlier_winner(request, recipe):
        settings, source = earlier.facts["tuned"], reference(earlier)
        occasional["tuning"] = {"trials": [], "settings": settings, "reused_from": source}
    if "interval_coverage" in facts:
        occasional["interval_coverage"] = facts["interval_coverage"]
    if "tuning" in occasional:
        occasional["job_file"] = str(version / JOB_FILE)
    return {
        **common,
        **occasional,
        "outcome": outcome,
        "dataset": facts["dataset"],
        "engine": recipe.engine,
        "data": str(request.given.data or os.path.commonpath([*request.source.files.values()])),
        "created": facts["created"],
        "settings": facts["settings"] | {"metric": model.metric},
        "model": model.name,
        "model_path": str(version.path),
        "report_path": str(version / REPORT),
        "page_path": str(version.path.with_name(PAGE)),
        "question": model.question,
        "parent": facts["parent"]["model"] if facts["parent"] else None,
        "drift": drift_of(request.job.store, version),
        "best_epoch": facts["best_epoch"],
        "resumed_after": stops,
        "workers": _workers(run),
        "epoch_seconds": [epoch.seconds for epoch in epochs],
        "valid_seconds": [epoch.valid_seconds for epoch in epochs],
        "loss_by_epoch": [epoch.loss for epoch in epochs],
        "valid_by_epoch": [epoch.valid_score for epoch in epochs],
        "metrics": facts["metrics"],
        "positive_label": model.positive_label,
        "breakdown": facts["breakdown"],
        "baselines": assessment["baselines"],
        "baselines_left_out": baselines.facts.get("left_out", []) if baselines else [],
        "intervals": assessment["intervals"],
        "against_baselines": assessment["against_baselines"],
        "answers_with": stand_in_of(facts) or MODEL,
        "stand_in": facts.get("stand_in"),
        "worst_errors": assessment.get("diagnosis", {}).get("errors", []),
        "importance": importance.facts["importance"] if importance else None,
        "verdict": verdict,
        "promoted": decision.facts["current"] == facts["version"],
        "promotion": decision.facts,
        "predictions": delivered,
        "realized": [
            each for each in realized if monitored and each["key"] in monitored.facts["scored"]
        ],
    }


def _tuning_lines(summary: TrainingSummary) -> dict[str, str]:
    if not (tuning := summary.get("tuning")):
        return {}
    flags = " ".join(f"{flag(name)} {value}" for name, value in tuning["settings"].items())
    if trials := tuning["trials"]:
        states = [each["state"] for each in trials]
        ended = f"{states.count('stopped')} stopped early"
        if "failed" in states:
            ended += f", {states.count('failed')} failed"
        how = f"trial {tuning['best']} of {len(trials)} was best ({ended})"
    else:
        how = f"as tuned for {tuning['reused_from']}"
    return {"tuning": f"{how}: {flags or 'the defaults'}", "job file": summary["job_file"]}


def _baseline_lines(summary: TrainingSummary) -> dict[str, str]:
    """Return each baseline's figure by the deciding metric, the verdict, and what answers."""
    if not (verdict := summary["against_baselines"]):
        return {}
    figures = (
        f"{title_of(name)} {with_interval(summary, name, verdict['split'], verdict['metric'])}"
        for name in summary["baselines"]
    )
    lines = {"baselines": "; ".join(figures), "verdict": verdict["text"]}
    if stand_in := summary["stand_in"]:
        metric, scores = stand_in["metric"], stand_in["trained_metrics"]
        valid = assessing.shown(metric, scores["valid"][metric])
        test = assessing.shown(metric, scores["test"][metric])
        lines["answers"] = stand_in["text"]
        lines["as trained"] = f"{metric}: validation {valid}, test {test}"
    return lines


def training_lines(summary: TrainingSummary, details: dict[str, str]) -> dict[str, str]:
    """Return the printed lines by their labels, with the engine's own `details` among them."""
    seconds, best = summary["epoch_seconds"], summary["best_epoch"]
    epochs = f"{len(seconds)}, of {sum(seconds) / len(seconds):.3g} s each; the best was "
    epochs += f"number {best}" if best else "the head start before them"
    if stops := summary["resumed_after"]:
        epochs += f"; resumed after {', '.join(map(str, stops))}"
    kept = ", ".join(f"{count:,} rows of {file}" for file, count in summary["rows_kept"].items())
    written, nodes = summary["predictions"], [each["node"] for each in summary["workers"]]
    table = f"the table {written['table']} of " if written and "table" in written else ""
    return {
        **({"not read again": kept} if kept else {}),
        "epochs": epochs,
        **({"workers": f"{len(nodes)}, on {', '.join(dict.fromkeys(nodes))}"} if nodes[1:] else {}),
        "peak memory": format_size(summary["peak_memory_bytes"]),
        **details,
        **_tuning_lines(summary),
        **_baseline_lines(summary),
        "model": f"{summary['model']} in {summary['model_path']}",
        "promoted": "yes" if summary["promoted"] else "no",
        "outcome": summary["verdict"],
        **(
            {"came true": realized_in_words(summary["realized"][-1])} if summary["realized"] else {}
        ),
        "report": summary["report_path"],
        "page": summary["page_path"],
        **(
            {"predictions": f"{table}{written['path']}, from {written['model']}"} if written else {}
        ),
    }
