"""The engine of `train links`. It runs the stages that train two-tower vectors, then a ranker of their
candidates and any search index, and sums them up. A warm start keeps its parent's ranker."""

from collections.abc import Iterable
from dataclasses import asdict, replace
from typing import Any, ClassVar, NotRequired

from graphmill.engines.links.config import LinkConfig
from graphmill.engines.links.facts import MAIN_METRIC, MAIN_TOP, LinkScoreFacts
from graphmill.engines.links.plan import make_plan, outgrown
from graphmill.families.links import stages
from graphmill.families.links.backtests import run_backtests
from graphmill.families.links.facts import Backtest, LinkVersion
from graphmill.families.links.fitting import fit_links, within_budget
from graphmill.families.links.model import LinkModel
from graphmill.families.links.pair_engine import PairEngine, check_pairs, read_pairs_of
from graphmill.families.links.reading import PairData
from graphmill.families.links.stages import FittedLinks
from graphmill.graph.pair_facts import is_dated
from graphmill.ingest.pairs.facts import ReadPairs
from graphmill.ingest.pairs.source import LinkOptions, LinkSource
from graphmill.jobs.request import Arguments, FinishedRun, Request
from graphmill.jobs.training import OwnVersion, Training, TrainingEngine
from graphmill.jobs.warm_starts import note_set_aside
from graphmill.prediction.answers import Truth
from graphmill.prediction.choice import Choice
from graphmill.prediction.family import Workspace
from graphmill.prediction.opening import open_model
from graphmill.prediction.requests import RecommendRequest
from graphmill.release.extent import Extent
from graphmill.release.lineage import NewModel, choose_parent
from graphmill.release.promotion import Comparison
from graphmill.report.section import FamilyPart, table
from graphmill.report.summary import TrainingSummary, compared_split
from graphmill.runtime.errors import InputError
from graphmill.search.facts import SearchFacts, describe_search
from graphmill.store.artifacts import Artifact, Facts
from graphmill.store.version_facts import Trained, Version
from graphmill.tables.in_memory import PAIRS

_Request = Request[LinkSource, LinkConfig]
_Training = Training[LinkSource, LinkConfig, PairData]
_SHOWN = {"Recall@20": f"recall@{MAIN_TOP}", "NDCG@20": f"ndcg@{MAIN_TOP}", "pairs' AUC": "roc_auc"}


class LinkSummary(TrainingSummary):
    split: str
    """This says in words how the pairs were split."""
    evaluated: dict[str, dict[str, int]]
    search: SearchFacts | None
    errors: dict[str, list[Facts]]
    """By their titles, these tables show where the lists miss."""
    backtest: NotRequired[list[Backtest]]


def _backtest_rows(summary: LinkSummary) -> list[Facts]:
    return [
        {"from": each["time"], "users": each["users"], "the model": each["metrics"][MAIN_METRIC]}
        | {name.replace("_", " "): own[MAIN_METRIC] for name, own in each["baselines"].items()}
        for each in summary.get("backtest", ())
    ]


class LinkEngine(
    PairEngine[LinkConfig], TrainingEngine[LinkSource, LinkConfig, PairData, FittedLinks]
):
    name, title, config, read = "links", "Links", LinkConfig, LinkOptions
    purpose = "Train a model that recommends items and predicts links."
    help: ClassVar[dict[str, str]] = {
        "data": "A table of pairs; a folder with train.*, or with nodes.* and edges.*; or a database.",
    }
    arguments = ("retrain", "blend", "tune")
    shape, lone_frame = ("width", "temperature", "neighbors", "exclude_known"), PAIRS
    family, timed_counts = LinkModel, ("pairs",)

    def request(self, given: Arguments) -> _Request:
        request = super().request(given)
        check_pairs(request, request.retrain.predictions if request.retrain.table is None else None)
        return request

    def start(self, request: _Request) -> _Training:
        """Read first, since only the pairs can show whether a version's ranker suits them."""
        data, retrain = self.read_data(request, None), request.retrain
        # A user who names another model, or who wants no cold starts, keeps its ranker in any case.
        may_restart = retrain.warm_start in (True, request.name) and retrain.cold_every

        def unfit(parent: OwnVersion) -> str | None:
            if cause := self.incompatibility(request, parent):
                return cause
            facts, has_sequence = parent.facts, parent.facts["ranking"].get("sequence", False)
            if request.config.sequence not in (None, has_sequence):
                return f"it has {'a' if has_sequence else 'no'} sequence model"
            if cause := data.problem.mismatch(facts["shape"], facts["content"]):
                return cause
            return outgrown(facts["ranker_pairs"], data.problem.shape) if may_restart else None

        parent = choose_parent(request.job.store, self.recipe(request), retrain, unfit)
        return Training(request, data, parent)

    def read_data(self, request: _Request, parent: Version | None) -> PairData:
        return read_pairs_of(request)

    def faults(self, training: _Training) -> list[str]:
        return training.data.faults

    def extent(self, training: _Training) -> Extent:
        found, shape = super().extent(training), training.data.problem.shape
        if not is_dated(shape):
            return found
        return replace(found, end=max(shape["ends"]), steps=shape["steps"])

    def trial(self, training: _Training, config: LinkConfig) -> tuple[Trained, Facts]:
        """Train the vectors alone, since all the settings that are tuned are theirs."""
        if training.parent:
            remedy = "Run it once without one."
            raise InputError(f"--tune cannot choose settings for a warm start. {remedy}")
        job, plan = training.request.job, make_plan(config, training.data.problem.shape)
        problem, fold = within_budget(job, training.data, plan), plan.first_fold
        return stages.train(job, problem, plan.learning, fold, None), asdict(plan.learning)

    def trained(self, fitted: FittedLinks) -> tuple[Trained, Facts]:
        return fitted.epochs, asdict(fitted.plan.learning)

    def fit_best(self, training: _Training) -> tuple[_Training, FittedLinks]:
        """Run any backtests first, so that the stages which come last are those of the version."""
        request = training.request
        if request.config.backtest:
            run_backtests(request.job, training.data, request.config, request.given.blend)
        return super().fit_best(training)

    def fit(self, training: _Training, config: LinkConfig) -> FittedLinks:
        return fit_links(training.request.job, training.data, config, training.parent)

    def evaluate(self, training: _Training, fitted: FittedLinks) -> Artifact[LinkScoreFacts]:
        parent: LinkVersion | None = training.parent
        scores = stages.evaluate(training.request.job, fitted, parent, training.request.given.blend)
        if parent:
            note_set_aside(scores.facts["set_aside"], "pairs", parent)
        return scores

    def new_model(
        self, training: _Training, fitted: FittedLinks, scores: Artifact[LinkScoreFacts]
    ) -> NewModel:
        return stages.new_model(training.parent, training.data, fitted, scores)

    def compare(
        self,
        training: _Training,
        fitted: FittedLinks,
        version: LinkVersion,
        rivals: list[LinkVersion],
    ) -> Comparison:
        from graphmill.families.links.comparison import compare_on_pairs

        store = training.request.job.store
        return compare_on_pairs(store, fitted.problem, fitted.plan, version, rivals)

    def results(self, request: _Request, today: LinkVersion, current: LinkVersion) -> Iterable[Any]:
        workspace = Workspace(request.job.store, request.job.budget, None, request.job.spread())
        opened = open_model(workspace, Choice.on(current, today))
        return opened.recommend(
            RecommendRequest(None, request.config.top, reasons=request.retrain.reasons)
        )

    def truth(self, training: _Training) -> Truth:
        from graphmill.families.links.realized import PairTruth

        return PairTruth(training.data.problem)

    def summarize(self, run: FinishedRun[LinkSource, LinkConfig]) -> LinkSummary:
        read: ReadPairs = run["pairs"]
        version: LinkVersion = run["register"]
        summary: LinkSummary = {
            **super().summarize(run),  # type: ignore[typeddict-item]
            "split": read.facts["split"],
            "evaluated": version.facts["evaluated"],
            "search": version.facts["search"],
            "errors": version.facts.get("errors", {}),
        }
        if backtests := run.find("backtest"):
            summary["backtest"] = backtests.facts["results"]
        return summary

    def report_part(self, summary: LinkSummary) -> FamilyPart:
        counts = summary["evaluated"][compared_split(summary)]
        scored = (
            f"Lists are scored for {counts['users']:,} users, of whom {counts['new_users']:,} are new, "
            f"and {counts['pairs']:,} pairs against random ones."
        )
        curve = (
            "The curve differs from the table of metrics. It scores the vectors alone, on pairs that "
            "are held out of training, and the table scores the whole model on the validation split."
        )
        split = "On the test split." if compared_split(summary) == "test" else "On validation."
        errors = [table(title, rows, split) for title, rows in summary["errors"].items()]
        if rows := _backtest_rows(summary):
            errors.insert(
                0, table("Over time", rows, f"Each row is a whole fit, and its {MAIN_METRIC}.")
            )
        return FamilyPart(curve, metric_remarks=[scored, summary["split"]], on_models=errors)

    def detail_lines(self, summary: LinkSummary) -> dict[str, str]:
        split = "test" if summary["evaluated"]["test"]["users"] else "valid"
        counts, leaves_out = summary["evaluated"][split], summary["settings"]["exclude_known"]
        baselines = summary["baselines"].items()
        rules = {name: by[split] for name, by in baselines if name != "repeats" or not leaves_out}
        lines = {"known items": "left out" if leaves_out else "may be recommended again"}
        parts = {
            "transitions": "transitions",
            "rhythm": "the rhythm of repeats",
            "sequence": "a sequence model",
        }
        if read := [title for name, title in parts.items() if summary["settings"].get(name)]:
            lines["order"] = f"the ranker reads {', '.join(read)}"
        if not counts["users"]:
            return lines | {"test": "no pairs"}
        title = "test" if split == "test" else "validation"
        lines[title] = f"{counts['users']:,} users, of whom {counts['new_users']:,} are new"
        for label, name in _SHOWN.items():
            if (own := summary["metrics"][split][name]) is not None:
                others = ", ".join(f"{x.replace('_', ' ')} {y[name]:.3f}" for x, y in rules.items())
                lines[label] = f"{own:.3f} (by {others})"
        if rows := _backtest_rows(summary):
            lines["backtests"] = "; ".join(f"{x['from']}: {x['the model'] or 0:.3f}" for x in rows)
        lines["coverage"] = f"{summary['metrics'][split][f'coverage@{MAIN_TOP}']:.1%} of the items"
        return lines | ({"index": describe_search(summary["search"])} if summary["search"] else {})


ENGINE = LinkEngine()
