"""The stages that score simple baselines, and compare a model of labels with them."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from graphmill.assessment.facts import AssessedFacts, BaselineFacts
from graphmill.blending.facts import ScoredFacts
from graphmill.blending.plan import TREE_OUTPUTS, BlendSizes
from graphmill.ingest.dataset import AVERAGING_BYTES, Dataset
from graphmill.objectives.facts import Labelled
from graphmill.objectives.objective import Objective
from graphmill.objectives.threshold import Threshold
from graphmill.store.artifacts import Artifact, Draft, Facts
from graphmill.store.store import Stage
from graphmill.tasks.stage_task import Job, stage_task

if TYPE_CHECKING:
    from graphmill.runtime.arrays import NodeIds

Baselines = Artifact[BaselineFacts]


def sizes_of(dataset: Dataset) -> BlendSizes:
    shape, split = dataset.shape, dataset.split.facts
    graph = shape.nodes, dataset.edges.facts["entries"], shape.width
    return BlendSizes(*graph, dataset.labels.facts["classes"], split["train"], split["valid"])


def _why_no_trees(outputs: int, has_room: bool) -> str | None:
    if outputs > TREE_OUTPUTS:
        return f"Trees are not trained for more than {TREE_OUTPUTS} classes or tags."
    return None if has_room else "Trees were not trained, since --memory has no room for them."


@stage_task
def baselines(
    job: Job, dataset: Labelled, objective: Objective, has_room_for_trees: bool
) -> Stage[BaselineFacts]:
    """Fit and store the commonest answer and, for a graph of nodes, label propagation and any trees."""
    graph = dataset if isinstance(dataset, Dataset) else None
    no_trees = graph and _why_no_trees(objective.outputs, has_room_for_trees)

    def build(draft: Draft) -> BaselineFacts:
        from graphmill.assessment.baselines import Baselines
        from graphmill.blending.graph_passes import GraphPasses
        from graphmill.blending.propagation import training_labels
        from graphmill.graph.csr import Graph
        from graphmill.objectives.task import BlendedTask, task_of

        task = task_of(objective)
        if not isinstance(task, BlendedTask):
            why = f"The task {objective.task} has no baselines."
            return {"names": [], "left_out": [why], "mixes": {}, "hops": 0}
        rules = Baselines(task, dataset, draft)
        rules.add_commonest()
        if graph:
            sizes, memory = sizes_of(graph), graph.shape.block_bytes(job.budget, AVERAGING_BYTES)
            with graph.open_features() as rows, job.store.scratch() as scratch:
                around = GraphPasses(Graph(graph.edges.path), rows, sizes.hops, scratch, memory)
                known = training_labels(graph, lambda nodes: nodes)
                if not no_trees:
                    rules.add_trees(around, known, sizes.baseline_trees)
                rules.add_propagation(around, known)
        return {
            "names": list(rules.mixes),
            "left_out": [no_trees] if no_trees else [],
            "mixes": rules.mixes,
            "hops": sizes_of(graph).hops if graph else 0,
        }

    inputs: list[Artifact] = [dataset.split, dataset.labels, dataset.test]
    inputs += [graph.features, graph.edges] if graph else []
    return Stage("baselines", 3, inputs, [objective, no_trees], build)


@stage_task
def assess(
    job: Job,
    dataset: Labelled,
    scores: Artifact[ScoredFacts],
    rules: Baselines,
    others: list[str],
    threshold: Threshold | None,
    naming: Callable[["NodeIds"], list[Facts]],
    names: Artifact,
) -> Stage[AssessedFacts]:
    """Compare the model with its baselines, of which `others` were scored along with the model.

    `naming` gives the user's ids of some nodes, which it reads from the artifact `names`.
    """

    def build(_: Draft) -> AssessedFacts:
        from graphmill.assessment.labels import Assessor

        homes: dict[str, Artifact] = dict.fromkeys(rules.facts["names"], rules)
        assessor = Assessor(dataset, scores, homes | dict.fromkeys(others, scores), threshold)
        unit = "nodes" if isinstance(dataset, Dataset) else "examples"
        return {"assessment": assessor.assess(unit, naming)}

    return Stage("assess", 1, [scores, rules, names], [others, threshold], build)
