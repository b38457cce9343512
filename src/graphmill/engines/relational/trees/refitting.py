"""Fits the chosen trees again as more windows close, and fits the simple baselines in the same way."""

from dataclasses import replace

from graphmill.engines.relational.facts import FORESTS, RefitFacts, TreeFacts, forests_of
from graphmill.engines.relational.feed import closed_examples
from graphmill.engines.relational.trees.boosting import Examples, Growth, Lesson, Recipe, loss_for
from graphmill.engines.relational.trees.forest import Forest, Level, TreeModel
from graphmill.engines.relational.trees.growing import BATCH
from graphmill.engines.relational.trees.table import FeatureTable
from graphmill.graph.snapshot import ALWAYS
from graphmill.objectives.label_files import Labels, labelled
from graphmill.objectives.task import BlendedTask, blended_task
from graphmill.runtime.arrays import Array, NodeIds
from graphmill.runtime.progress import Bar
from graphmill.runtime.threads import map_on_threads
from graphmill.store.artifacts import Artifact, Draft

BASELINE_ROWS, BASELINE_ROUNDS = 12_000, 40


def _baseline(
    task: BlendedTask, table: FeatureTable, name: str, train: Examples, bias: Array
) -> Forest:
    """Return a rule's own forecast of an amount, or else a few small trees on the rule's inputs."""
    names = table.roles.baselines[name]
    columns = sorted(set(table.columns(names)))
    if task.task == "regression" and len(names) == 1 and names[0] in table.roles.estimates:
        return Forest(None, [0.0], Level(columns, [1.0], 0, False, task.mean, task.scale, True))
    recipe = Recipe(loss_for(task, train.labels, False), "small", columns, [])
    return Growth(Lesson(task, recipe, train), recipe).forest(BASELINE_ROUNDS, bias)


def write_refits(
    table: FeatureTable, trees: Artifact[TreeFacts], room: int, draft: Draft
) -> RefitFacts:
    """Write the trees with a forest for the test's times and one for later ones, and the baselines too.

    Both forests grow at once if there is `room` for that many examples.
    """
    problem, recipe = table.problem, Recipe(**trees.facts["recipe"])
    task, first = blended_task(problem.objective), TreeModel.read(trees / FORESTS)
    training, closed = labelled(problem.labelled, "train"), list(closed_examples(problem))
    bias, forests = task.weighting(training[1]), [*first.forests]
    sizes = [int(table.has(numbers).sum()) for _, numbers, _ in closed]
    groups = [closed] if sum(sizes) <= room else [[each] for each in closed]

    def refitted(start: int, numbers: NodeIds, labels: Labels) -> Forest:
        examples = table.examples(numbers, labels)
        rounds = round(recipe.rounds * max(1, len(examples) / trees.facts["examples"]) ** 0.125)
        growth = Growth(Lesson(task, recipe, examples), recipe)
        return replace(growth.forest(max(rounds, len(examples) // BATCH + 1), bias), start=start)

    with Bar("refit", len(closed) + 1) as bar:
        for group in bar.counting(groups):
            forests += map_on_threads(lambda each: refitted(*each), group)
        samples = [
            (start, table.examples(x, y, BASELINE_ROWS))
            for start, x, y in [(ALWAYS, *training), *closed]
        ]
        fits = [(name, *sample) for name in table.roles.baselines for sample in samples]
        rules = map_on_threads(
            lambda x: replace(_baseline(task, table, x[0], x[2], bias), start=x[1]), fits
        )
        bar.advance()
    replace(first, forests=forests).write(draft / FORESTS)
    for at, name in enumerate(table.roles.baselines):
        replace(first, forests=rules[at * len(samples) :][: len(samples)]).write(
            draft / forests_of(name)
        )
    until, learned = (closed[-1][0], sizes[-1]) if closed else (None, trees.facts["examples"])
    return {"baselines": list(table.roles.baselines), "until": until, "examples": learned}
