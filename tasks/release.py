"""The stages around a version: setting aside what its parent learned, registering it, promoting it,
scoring earlier predictions, and writing the promoted version's predictions."""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from graphmill.objectives.facts import Labelled
from graphmill.prediction.answers import Truth
from graphmill.prediction.choice import Choice
from graphmill.prediction.family import Workspace, trained_model
from graphmill.release.facts import MonitorFacts, PredictionFacts, SetAsideFacts
from graphmill.release.lineage import NewModel, Recipe, with_provenance
from graphmill.release.outcome import outcome_of
from graphmill.release.promotion import Compare, decide
from graphmill.release.retraining import Retraining
from graphmill.release.soundness import Reading
from graphmill.runtime.errors import InputError
from graphmill.runtime.memory import release_memory, watch_memory
from graphmill.runtime.progress import keeping_notes, warn
from graphmill.store import registry
from graphmill.store.artifacts import Artifact, Draft
from graphmill.store.keys import key_of
from graphmill.store.ledger import Ledger
from graphmill.store.promotion_state import check_promotion_state
from graphmill.store.registry import find_version, reference
from graphmill.store.store import Stage
from graphmill.store.version_facts import NewVersionFacts, PromotionFacts, Trained, Version
from graphmill.tables.writing.bucket_outputs import holds
from graphmill.tasks.stage_task import CachedTask, Job, announce, gpu_task, stage_task


@stage_task
def set_aside(job: Job, dataset: Labelled, parent: Artifact) -> Stage[SetAsideFacts]:
    from graphmill.release.trained_ids import set_aside_stage

    return set_aside_stage(job.store, dataset, parent)


@CachedTask
def register(
    job: Job,
    recipe: Recipe,
    parent: Version | None,
    trained: Trained,
    scores: Artifact,
    model: NewModel,
) -> Version:
    """Make a version of the model, or find the one that it already is."""

    def fill(draft: Draft) -> NewVersionFacts:
        model.write(draft)
        return with_provenance(job.store, recipe, parent, trained, model)

    start, key = time.perf_counter(), key_of(scores.key, *model.identity)
    version = registry.register(job.store, recipe.name, key, fill)
    release_memory()
    return version.since(start)


def _keep_data_for_rivals(job: Job, version: Version, decision: PromotionFacts) -> None:
    """Keep the new version's data as each rival reads it, before the next export replaces the files.

    The comparison has read it so already. One of them is current, or the likeliest to be rolled back to.
    """
    name = version.facts["name"]
    for each in {*decision.get("scores", {}), f"{name}@{decision['current']}"}:
        with keeping_notes(), suppress(InputError):
            rival = find_version(job.store, each)
            model = trained_model(rival)
            if model.owns(version) and Choice.on(rival, version).night != rival:
                model.keep_readable(Workspace(job.store, job.budget), version)


@gpu_task
@CachedTask
def promote(
    job: Job, version: Version, rules: Retraining, compare: Compare, reading: Reading
) -> Artifact[PromotionFacts]:
    """Decide whether to promote a version, and store and announce that. It returns the decision."""
    start = time.perf_counter()
    # This was checked at the start too, but training may have taken hours.
    check_promotion_state(job.store, version.facts["name"])
    with watch_memory() as peak:
        decision, fresh = decide(job.store, version, rules, compare, reading)
        if fresh and not decision["broken"]:
            _keep_data_for_rivals(job, version, decision)
    decided = Artifact("promote", version.key, version.path, decision).since(start)
    if fresh:
        outcome, verdict = outcome_of(version, decided.built(peak.sample()))
        details = {"model": reference(version), "reason": decision["reason"]}
        announce(f"version.{outcome}", version.facts["name"], details)
        if outcome == "refused":
            warn(verdict)
    return decided


@CachedTask
def monitor(job: Job, version: Version, truth: Callable[[], Truth]) -> Artifact[MonitorFacts]:
    """Score the earlier predictions whose labels are in this version's data, and announce any fall."""
    from graphmill.monitoring.scoring import score_ledger

    start, name = time.perf_counter(), version.facts["name"]
    with watch_memory() as peak:
        scored, alarms = score_ledger(Ledger(job.store, name), truth(), version.facts["version"])
    for entry in alarms:
        reason = str(entry["realized"]["degraded"])
        announce("model.degraded", name, {"model": entry["model"], "reason": reason})
        warn(reason)
    facts: MonitorFacts = {"scored": scored}
    return Artifact("monitor", version.key, version.path, facts).since(start).built(peak.sample())


@gpu_task
@CachedTask
def predict(
    job: Job,
    version: Version,
    decision: Artifact,
    rules: Retraining,
    rows_of: Callable[[Version], Iterable[Any]],
) -> Artifact[PredictionFacts]:
    """Write what `rows_of` the promoted version gives, unless the file holds just that."""
    start, out = time.perf_counter(), rules.predictions
    assert out
    with job.store.lock(f"promotion-{version.facts['name']}"), watch_memory() as peak:
        current = find_version(job.store, version.facts["name"])
        name = reference(current)
        made_from = [
            name,
            current.key,
            version.key,
            *([str(rules.reasons)] if rules.reasons else []),
        ]
        if not (cached := rules.table is None and holds(job.store, out, made_from)):
            job.store.begin_work()
            release_memory()  # that of the comparison
            from graphmill.prediction.delivery import deliver, record
            from graphmill.tables.writing.result_file import naming

            rows = rows_of(current)
            deliver(job.store, out, rules.table, naming(name, rows), name, made_from)
            record(job.store, current, rows)
    facts: PredictionFacts = {"model": name}
    written = Artifact("predict", current.key, out, facts).since(start)
    return written if cached else written.built(peak.sample())
