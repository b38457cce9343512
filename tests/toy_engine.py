"""A whole engine in one file outside the package: a linear model of each node's own features."""

from dataclasses import dataclass

from graphmill.families.nodes.stages import graph
from graphmill.families.nodes.stages.node_model import Fitted
from graphmill.families.nodes.training.engine import NodeEngine
from graphmill.objectives.objective import Metric, metric_setting
from graphmill.runtime.settings import POSITIVE, check_settings, setting
from graphmill.store.store import Stage
from graphmill.tasks.stage_task import stage_task
from graphmill.training.loop import WEIGHTS, Epoch, history


@dataclass(frozen=True, kw_only=True)
class RidgeConfig:
    penalty: float = setting(1.0, "The weight of the L2 penalty.", POSITIVE)
    metric: Metric | None = metric_setting()

    def __post_init__(self):
        check_settings(self)


@stage_task
def train(job, dataset, config):
    def build(draft):
        import numpy as np
        import safetensors.numpy

        from graphmill.objectives.label_files import labelled

        nodes, labels = labelled(dataset, "train")
        with dataset.open_features() as features:
            x, y = features.read()[nodes], np.eye(labels.max() + 1, dtype=np.float32)[labels]
        weight = np.linalg.solve(x.T @ x + config.penalty * np.eye(x.shape[1], dtype="f4"), x.T @ y)
        safetensors.numpy.save_file({"weight": np.ascontiguousarray(weight)}, draft / WEIGHTS)
        return history([Epoch(float(((x @ weight - y) ** 2).mean()), None, None)])

    return Stage("train", 1, [dataset.features, dataset.split, dataset.labels], config, build)


class Ridge(NodeEngine):
    name, title, config = "ridge", "Ridge regression", RidgeConfig
    purpose = "Fit a linear model to the features alone."

    def plan(self, job, config, needs):
        job.budget.require(needs.least_bytes, needs.describe())
        return config

    def train(self, job, data, plan):
        layout = graph.layout(job, data.dataset, graph.partition(job, data.dataset, 1), False)
        rows = {
            "layout": layout,
            "features": graph.feature_layout(job, data.dataset, layout, "float32"),
        }
        return Fitted(rows, train(job, data.dataset, plan), {"settings": {"penalty": plan.penalty}})

    def outputs(self, scoring, targets, embeddings):
        import safetensors.numpy

        weight = safetensors.numpy.load_file(scoring.version / WEIGHTS)["weight"]
        with scoring.opened() as (_, features):
            return [features.read()[slice(None) if targets is None else targets] @ weight]


ENGINE = Ridge()
