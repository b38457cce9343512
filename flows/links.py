"""The job that recommends items and predicts links."""

from collections.abc import Iterable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, ClassVar

from graphmill.engines.links.config import LinkConfig
from graphmill.engines.links.facts import JUDGED_TOP, LinkScoreFacts
from graphmill.engines.links.plan import Plan, check_budget, make_plan, outgrown, refit_epochs
from graphmill.engines.links.problem import Problem
from graphmill.engines.links.stages import index_stage
from graphmill.flows.request import Arguments, Request
from graphmill.flows.training import Training, TrainingEngine
from graphmill.graph.pair_facts import SIDES
from graphmill.ingest.dataset import LEAST_BLOCK, STREAM_BYTES
from graphmill.ingest.pairs.facts import ReadPairs
from graphmill.ingest.pairs.source import LinkOptions, LinkSource, locate_pairs
from graphmill.ingest.pairs.stage import survey_pairs
from graphmill.ingest.sources.file_kinds import kind_of
from graphmill.ingest.sources.in_memory import PAIRS
from graphmill.ingest.sources.text_encoder import uses_sentences
from graphmill.model_facts import LinkVersion, as_link_model
from graphmill.prediction.data.choice import Choice
from graphmill.prediction.data.pairs import PairData
from graphmill.prediction.data.scored import open_scored
from graphmill.release.lineage import choose_parent
from graphmill.release.promotion import Comparison
from graphmill.runtime.errors import InputError
from graphmill.runtime.progress import note
from graphmill.search.facts import describe_search
from graphmill.store.artifacts import Artifact, Facts
from graphmill.store.registry import reference
from graphmill.store.version_facts import Trained, Version
from graphmill.tasks import links, pairs
from graphmill.tasks.links import Fitted

_Request = Request[LinkSource, LinkConfig]
_Training = Training[LinkSource, LinkConfig, PairData]
_READERS = "columns", "ingest", "pairs", "late"
_SHOWN = {
    "Recall@20": f"recall@{JUDGED_TOP}",
    "NDCG@20": f"ndcg@{JUDGED_TOP}",
    "pairs' AUC": "roc_auc",
}


def _planned(training: _Training, config: LinkConfig) -> tuple[Problem, Plan]:
    problem, content = training.data.problem, training.data.content.get(SIDES[1])
    plan, width = make_plan(config, problem.shape), content.facts["width"] if content else 0
    entries = check_budget(plan, problem.shape, width, training.request.job.budget)
    return replace(problem, walk_entries=entries), plan


class Links(TrainingEngine[LinkSource, LinkConfig, PairData, Fitted]):
    name, title, config, read = "links", "Links", LinkConfig, LinkOptions
    purpose = "Train a model that recommends items and predicts links."
    help: ClassVar[dict[str, str]] = {
        "data": "A table of pairs; a folder with train.*, or with nodes.* and edges.*; or a database.",
        "workers": "Pieces of text that are encoded at once, on Ray. All cores are used in any case.",
    }
    arguments = ("retrain", "blend", "tune")
    shape, lone_frame = ("width", "temperature", "neighbors", "exclude_known"), PAIRS

    def locate(self, data: Path | str | None, read: LinkOptions) -> LinkSource:
        return locate_pairs(data, read)

    def needs_torch(self, source: LinkSource) -> bool:
        tensors = any(kind_of(path) == ".pt" for path in source.files.values())
        return tensors or uses_sentences(source.options.text_encoder)

    def request(self, given: Arguments) -> _Request:
        request = super().request(given)
        job, source, out = request.job, request.source, request.retrain.predictions
        job.budget.require(2 * STREAM_BYTES + LEAST_BLOCK, "reading pairs")
        if not source.database:
            survey_pairs(job.store, source)
        elif out:
            source.database.refuse_among_tables(out)
        return request

    def start(self, request: _Request) -> _Training:
        """Read first, since only the pairs can show whether a version's ranker suits them."""
        data, retrain = self.read_data(request, None), request.retrain
        # A user who names another model, or who wants no cold starts, keeps its ranker in any case.
        may_restart = retrain.warm_start in (True, request.name) and retrain.cold_every

        def unfit(parent: Version) -> str | None:
            if cause := self.incompatibility(request, parent):
                return cause
            facts = as_link_model(parent).facts
            if cause := data.problem.mismatch(facts["shape"], facts["content"]):
                return cause
            learned_from = links.ranker_pairs(as_link_model(parent))
            return outgrown(learned_from, data.problem.shape) if may_restart else None

        parent = choose_parent(request.job.store, self.recipe(request), retrain, unfit)
        return Training(request, data, parent)

    def read_data(self, request: _Request, parent: Version | None) -> PairData:
        return pairs.read(request.job, request.source, request.given.workers)

    def faults(self, training: _Training) -> list[str]:
        return training.data.faults

    def trial(self, training: _Training, config: LinkConfig) -> tuple[Trained, Facts]:
        """Train the vectors alone, since all the settings that are tuned are theirs."""
        if training.parent:
            raise InputError(
                "--tune cannot choose settings for a warm start. Run it once without one."
            )
        problem, plan = _planned(training, config)
        first = links.train(
            training.request.job, problem, plan.learning, next(iter(plan.folds), None), None
        )
        return first, asdict(plan.learning)

    def trained(self, fitted: Fitted) -> tuple[Trained, Facts]:
        return fitted.epochs, asdict(fitted.plan.learning)

    def fit(self, training: _Training, config: LinkConfig) -> Fitted:
        job, (problem, plan) = training.request.job, _planned(training, config)
        learning = plan.learning
        if entries := problem.walk_entries:
            note(
                f"To fit --memory, the walks use only each user's latest pairs: {entries:,} in all."
            )
        rankers: Artifact[Any]
        if training.parent:
            # The parent has learned the pairs that a new ranker would be trained to find.
            rankers = parent = as_link_model(training.parent)
            problem = problem.scaled_as(parent.facts["shape"])
            towers = first = links.train(
                job, problem, learning, None, links.inherit(job, problem, parent, learning)
            )
        else:
            towers = first = links.train(job, problem, learning, next(iter(plan.folds), None), None)
            examples = links.examples(job, problem, plan, first) if plan.folds else None
            rankers = links.ranker(job, problem, plan.ranking, learning.seed, examples)
            if plan.folds:
                further = replace(learning, epochs=refit_epochs(first.facts["best_epoch"]))
                towers = links.refit(job, problem, further, first)
        scene = links.scene(job, problem, towers, plan.ranking.neighbors)
        stage = index_stage(
            problem, scene, plan.ranking, plan.search_recall, job.budget.working // 4
        )
        return Fitted(
            problem,
            plan,
            first,
            towers,
            rankers,
            scene,
            links.search_index(job, stage) if stage else None,
        )

    def evaluate(self, training: _Training, fitted: Fitted) -> Artifact[LinkScoreFacts]:
        parent = as_link_model(training.parent) if training.parent else None
        scores = links.evaluate(training.request.job, fitted, parent, training.request.given.blend)
        if parent and (count := scores.facts["set_aside"]):
            note(
                f"{count:,} validation or test pairs are set aside: {reference(parent)} learned them."
            )
        return scores

    def register(
        self, training: _Training, fitted: Fitted, scores: Artifact[LinkScoreFacts]
    ) -> Version:
        job, recipe = training.request.job, self.recipe(training.request)
        return links.register(job, recipe, training.parent, training.data, fitted, scores)

    def compare(
        self, training: _Training, fitted: Fitted, version: Version, rivals: list[Version]
    ) -> Comparison:
        from graphmill.release.link_comparison import compare_on_pairs

        store = training.request.job.store
        return compare_on_pairs(store, fitted.problem, fitted.plan, as_link_model(version), rivals)

    def results(self, request: _Request, today: Version, current: Version) -> Iterable[Any]:
        if current.facts["engine"] != self.name:
            raise InputError(
                f"{reference(current)} is the current version, and recommends nothing."
            )
        job = request.job
        opened = open_scored(job.store, Choice.on(current, today), None, job.budget).opened
        return opened.recommendations(None, request.config.top)  # type: ignore[no-any-return]

    def summarize(self, stages: list[Artifact[Any]]) -> Facts:
        read: ReadPairs = next(each for each in stages if each.stage == "pairs")
        # A table with late columns is read a second time, without them, and that reading counts.
        by_file = {
            str(each.facts["files"]) if each.stage == "ingest" else each.key: each.facts
            for each in stages
            if each.stage in _READERS
        }
        told = list(by_file.values())
        return super().summarize([read, *(each for each in stages if each is not read)]) | {
            "notes": [text for each in told for text in each["notes"]],
            "rows": [row for each in told for row in each.get("rows", [])],
            "rows_kept": {x: y for each in told for x, y in each.get("kept", {}).items()},
            "columns": [row for each in told if "rows" in each for row in each.get("columns", [])],
            "stages": [each.as_stage() for each in stages],
            "split": read.facts["split"],
        }

    def details(self, stages: dict[str, Artifact[Any]]) -> Facts:
        version: LinkVersion = stages["register"]
        return {name: dict(version.facts)[name] for name in ("evaluated", "search")}

    def detail_lines(self, result: Facts) -> dict[str, str]:
        split = "test" if result["evaluated"]["test"]["users"] else "valid"
        counts, leaves_out = result["evaluated"][split], result["settings"]["exclude_known"]
        rules = {
            x: y[split] for x, y in result["baselines"].items() if x != "repeats" or not leaves_out
        }
        lines = {"known items": "left out" if leaves_out else "may be recommended again"}
        if not counts["users"]:
            return lines | {"test": "no pairs"}
        title = "test" if split == "test" else "validation"
        lines[title] = f"{counts['users']:,} users, of whom {counts['new_users']:,} are new"
        for label, name in _SHOWN.items():
            if (own := result["metrics"][split][name]) is not None:
                others = ", ".join(f"{x.replace('_', ' ')} {y[name]:.3f}" for x, y in rules.items())
                lines[label] = f"{own:.3f} (by {others})"
        lines["coverage"] = f"{result['metrics'][split][f'coverage@{JUDGED_TOP}']:.1%} of the items"
        return lines | ({"index": describe_search(result["search"])} if result["search"] else {})


ENGINE = Links()
__getattr__ = ENGINE.flow_attribute
