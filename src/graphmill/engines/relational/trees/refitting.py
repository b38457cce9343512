"""Fits the chosen trees again as more windows close, and fits the simple baselines in the same way."""

from dataclasses import replace

from graphmill.engines.relational.facts import FORESTS, RefitFacts, TreeFacts, forests_of
from graphmill.engines.relational.feed import closed_examples
from graphmill.engines.relational.trees.boosting import Examples, Growth, Recipe, loss_for
from graphmill.engines.relational.trees.forest import Forest, Level, TreeModel
from graphmill.engines.relational.trees.table import FeatureTable
from graphmill.graph.snapshot import ALWAYS
from graphmill.objectives.label_files import labelled
from graphmill.objectives.task import BlendedTask, blended_task
from graphmill.runtime.arrays import Array
from graphmill.store.artifacts import Artifact, Draft

BASELINE_ROWS, BASELINE_ROUNDS = 12_000, 20


def _baseline(
    task: BlendedTask, table: FeatureTable, name: str, train: Examples, bias: Array
) -> Forest:
    """Return a rule's own forecast of an amount, or else a few small trees on the rule's inputs."""
    names = table.roles.baselines[name]
    columns = sorted(set(table.columns(names)))
    if task.task == "regression" and len(names) == 1 and names[0] in table.roles.estimates:
        return Forest([], [], [0.0], Level(columns, [1.0], 0, False, task.mean, task.scale, True))
    recipe = Recipe(loss_for(task, train.labels, False), "small", columns, [])
    return Growth(task, recipe, train).grow(BASELINE_ROUNDS).forest(BASELINE_ROUNDS, bias)


def write_refits(table: FeatureTable, trees: Artifact[TreeFacts], draft: Draft) -> RefitFacts:
    """Write the trees with a forest for the test's times and one for later ones, and the baselines too."""
    problem, recipe = table.problem, Recipe(**trees.facts["recipe"])
    task, first = blended_task(problem.objective), TreeModel.read(trees / FORESTS)
    training = labelled(problem.labelled, "train")
    bias, rules = (
        task.weighting(training[1]),
        {name: list[Forest]() for name in table.roles.baselines},
    )
    forests, stages = [*first.forests], [(ALWAYS, *training), *closed_examples(problem)]
    for at, (start, numbers, labels) in enumerate(stages):
        examples = table.examples(numbers, labels, None if at else BASELINE_ROWS)
        if at:
            more = max(1, len(examples) / trees.facts["examples"]) ** 0.25
            rounds, learned = round(recipe.rounds * more), len(examples)
            forest = Growth(task, recipe, examples).grow(rounds).forest(rounds, bias)
            forests.append(replace(forest, start=start))
        examples = examples.at_most(BASELINE_ROWS)
        for name, own in rules.items():
            own.append(replace(_baseline(task, table, name, examples, bias), start=start))
    replace(first, forests=forests).write(draft / FORESTS)
    for name, own in rules.items():
        replace(first, forests=own).write(draft / forests_of(name))
    if len(forests) == 1:
        return {"baselines": list(rules), "until": None, "examples": trees.facts["examples"]}
    return {"baselines": list(rules), "until": forests[-1].start, "examples": learned}
