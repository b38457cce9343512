"""Chooses the features that are worth their cost, and stores them for a problem's examples."""

from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from functools import partial

import numpy as np

from graphmill.engines.relational.facts import FEATURE_LIST, FeatureFacts
from graphmill.engines.relational.features.facts import LABELS, Feature, feature_from, with_inputs
from graphmill.engines.relational.features.own_past import Roles
from graphmill.engines.relational.featurizer import Featurizer
from graphmill.engines.relational.feed import examples_of
from graphmill.engines.relational.plan import TREE_CELL_BYTES, RelationalProblem
from graphmill.engines.relational.trees.boosting import Examples, Growth, Lesson, Recipe, loss_for
from graphmill.graph.ranges import row_ranges, stacked
from graphmill.graph.row_file import RowFile
from graphmill.graph.row_writer import write_rows
from graphmill.objectives.giveaway import LeakDetector
from graphmill.objectives.label_files import Labels, labelled
from graphmill.objectives.samples import sample_places
from graphmill.objectives.task import blended_task
from graphmill.runtime.arrays import Array, NodeIds, Rows
from graphmill.runtime.memory import Budget
from graphmill.runtime.progress import Bar
from graphmill.store.artifacts import Artifact, Draft
from graphmill.store.durable import read_json, write_json
from graphmill.workers.placement import WorkerPlacement
from graphmill.workers.pool import WorkerPool

ROWS, NUMBERS = "features.npy", "numbers.npy"
PILOT_CELLS, PILOT_ROUNDS, LEAST_PILOT, MOST_PILOT = 4 << 20, 150, 4000, 30_000
FREE_CELLS = 1 << 20
"""With few examples, as many features are kept as make this many cells."""
LEAST_KEPT, MOST_KEPT, KEPT_GAIN = 40, 64, 0.95
SUSPECTS = 16


def _pilot_places(labels: Labels, count: int) -> Array:
    """Draw the pilot's examples. Up to a third are of the classes other than the commonest."""
    places = sample_places(len(labels), count)
    if not isinstance(labels, np.ndarray) or labels.dtype.kind == "f":
        return places
    others = np.flatnonzero(labels != np.bincount(labels[labels >= 0]).argmax())
    return (
        np.union1d(places, others[sample_places(len(others), count // 3)])
        if len(others) < len(labels) // 10
        else places
    )


def _leaks(features: list[Feature], gains: Array, pilot: Examples, is_amount: bool) -> list[str]:
    """Name the columns of other rows that alone nearly give the label. The question's own past may do so."""
    test, leaks = LeakDetector(pilot.labels, is_amount), []
    for at in np.argsort(-gains, kind="stable")[:SUSPECTS].tolist():
        table, _, column = features[at].column.partition(".")
        is_suspect = (
            features[at].link and table != LABELS and column not in ("(outcome)", "(label)")
        )
        if is_suspect and test.is_given_by(pilot.rows[test.places, at]):
            leaks.append(
                f"The timing of {table}" if column.startswith("(") else f"{table}.{column}"
            )
    return list(dict.fromkeys(leaks))


def _try_all(
    problem: RelationalProblem, candidates: list[Feature], roles: Roles, budget: Budget
) -> tuple[list[str], list[str]]:
    """Grow a few trees on a sample with all the features, and name those that they use, and any leaks."""
    (numbers, labels), width = labelled(problem.labelled, "train"), len(candidates)
    count = min(MOST_PILOT, max(LEAST_PILOT if width < 2000 else 500, PILOT_CELLS // width))
    places, task = _pilot_places(labels, count), blended_task(problem.objective)
    budget.require(held := TREE_CELL_BYTES * len(places) * width, f"trying {width:,} features")
    featurizer = Featurizer.of(problem, candidates, budget.holding(held))
    pilot = Examples(featurizer.whole(*examples_of(problem, numbers[places])), labels[places])
    names = [each.name for each in candidates]
    rates, affordable = [*map(names.index, roles.rates)], FREE_CELLS // len(numbers)
    recipe = Recipe(loss_for(task, labels, bool(rates)), "pilot", [*range(width)], rates)
    gains = Growth(Lesson(task, recipe, pilot), recipe).grow(PILOT_ROUNDS).gains()
    leaks = _leaks(candidates, gains, pilot, task.task == "regression")
    if width <= max(affordable, LEAST_KEPT):
        return names, leaks
    order = np.argsort(-gains, kind="stable")
    needed = np.searchsorted(np.cumsum(gains[order]), KEPT_GAIN * gains.sum()) + 1
    kept = order[: max(min(max(needed, LEAST_KEPT), MOST_KEPT), affordable)]
    wanted = {names[at] for at in kept if gains[at]} | {
        *roles.seasons,
        *roles.rates,
        names[order[0]],
    }
    return [name for name in names if name in wanted], leaks


def choose_features(
    problem: RelationalProblem,
    candidates: list[Feature],
    roles: Roles,
    budget: Budget,
    draft: Draft,
) -> FeatureFacts:
    inputs, leaks = _try_all(problem, candidates, roles, budget)
    features, roles = (
        with_inputs(candidates, {*inputs, *roles.names}),
        replace(roles, inputs=inputs),
    )
    write_json(draft / FEATURE_LIST, {"features": features, "roles": asdict(roles)})
    return {"tried": len(candidates), "kept": len(features), "leaks": leaks}


def read_features(chosen: Artifact[FeatureFacts]) -> tuple[list[Feature], Roles]:
    stored = read_json(chosen / FEATURE_LIST)
    return [*map(feature_from, stored["features"])], Roles(**stored["roles"])


def _features_of(
    problem: RelationalProblem, chosen: Artifact[FeatureFacts], budget: Budget, numbers: NodeIds
) -> Iterator[Rows]:
    held = 10 * problem.examples.files["rows.npy"]["bytes"]
    featurizer = Featurizer.of(problem, read_features(chosen)[0], budget.holding(held))
    return featurizer.chunks(*examples_of(problem, numbers))


def write_table(
    problem: RelationalProblem,
    chosen: Artifact[FeatureFacts],
    most: int,
    budget: Budget,
    place: WorkerPlacement | None,
    draft: Draft,
) -> None:
    """Write the features of at most `most` examples. Those of one entity lie together, and share work.

    Any workers each compute ranges of the entities.
    """
    rows, features = np.load(problem.examples / "rows.npy"), read_features(chosen)[0]
    numbers: Array = np.flatnonzero(rows >= 0)
    numbers = numbers[sample_places(len(numbers), most)] if len(numbers) > most else numbers
    numbers = numbers[np.argsort(rows[numbers], kind="stable")].astype(np.int32)
    np.save(draft / NUMBERS, numbers)
    compute = partial(_features_of, problem, chosen, budget)
    if place:
        with WorkerPool(place) as pool:
            parts = row_ranges(pool, "feature-range", [chosen], None, numbers, compute)
        blocks: Iterator[Rows] = (tile for _, tile in stacked(parts)[0].scan())
    else:
        blocks = compute(numbers)
    with Bar("features", len(numbers)) as bar:
        write_rows(draft, ROWS, np.float32, (len(numbers), len(features)), bar.counting(blocks))


class FeatureTable:
    """Reads the stored features of examples, which are given by their numbers."""

    def __init__(
        self, problem: RelationalProblem, chosen: Artifact[FeatureFacts], table: Artifact
    ) -> None:
        self.problem, (self.features, self.roles) = problem, read_features(chosen)
        self._path, numbers = table / ROWS, np.load(table / NUMBERS)
        self.times, self.ends = (np.load(problem.examples / x) for x in ("times.npy", "ends.npy"))
        """Each example has its time, and that at which its label is known."""
        self._places = np.full(len(self.times), -1, np.int32)
        self._places[numbers] = np.arange(len(numbers))

    def columns(self, names: list[str]) -> list[int]:
        return [*map([each.name for each in self.features].index, names)]

    def has(self, numbers: NodeIds) -> Array:
        return self._places[numbers] >= 0

    def rows(self, numbers: NodeIds) -> Rows:
        out = np.empty((len(numbers), len(self.features)), np.float32)
        RowFile(self._path).take(self._places[numbers], out)
        return out

    def examples(self, numbers: NodeIds, labels: Labels, most: int | None = None) -> Examples:
        """Return those of some examples that are stored, or a sample of `most` of them."""
        places = np.flatnonzero(self.has(numbers))
        places = places[sample_places(len(places), most)] if most and len(places) > most else places
        times = self.times[numbers[places]] if self.problem.is_timed else None
        return Examples(self.rows(numbers[places]), labels[places], times)

    def chunks(self, numbers: NodeIds, featurizer: Callable[[], Featurizer]) -> Iterator[Rows]:
        """Yield some examples' features in order. If the table lacks any, all are computed again."""
        if not self.has(numbers).all():
            return featurizer().chunks(*examples_of(self.problem, numbers))
        step = max(1, (16 << 20) // len(self.features))
        return (self.rows(numbers[at : at + step]) for at in range(0, len(numbers), step))
