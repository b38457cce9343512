"""A task that is defined outside the package works from files to predictions."""

from functools import partial

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
import torch
from graphs import planted

import graphmill
from graphmill.objectives.metrics import Figures
from graphmill.objectives.objective import TASKS
from graphmill.objectives.task import Task
from graphmill.runtime import settings


class Share(Task):
    """Each node has a share between 0 and 1, which is the sigmoid of the model's output."""

    reads_as = "regression"

    @classmethod
    def defaults(cls, labels):
        return {"metric": "closeness"}

    def loss(self, labels, smoothing, device):
        shares = torch.from_numpy(labels).float().to(device)
        return lambda logits, examples: (logits[:, 0].sigmoid() - shares[examples]).square()

    def figures(self, summaries, labels, wanted):
        error = float(np.abs(1 / (1 + np.exp(-summaries[:, 0])) - labels).mean())
        return Figures({"closeness": 1 - error}, error)

    def columns(self, logits, classes, probabilities):
        return {"share": pa.array(1 / (1 + np.exp(-logits[:, 0])))}, logits


def test_a_registered_task_is_trained_compared_and_predicted(run_flow, tmp_path, monkeypatch):
    monkeypatch.setitem(TASKS, "share", f"{__name__}:Share")
    # The choices of --task were read from the registry when the package was imported.
    option = graphmill.ReadOptions.__dataclass_fields__["task"]
    monkeypatch.setattr(option, "metadata", {**option.metadata, "check": settings.one_of(*TASKS)})
    sample, data = planted(600), tmp_path / "data"
    shares = 1 / (1 + np.exp(-2 * sample.x[:, 0]))
    data.mkdir()
    nodes = pl.DataFrame({"a": sample.x[:, 0], "label": shares}).with_row_index("id")
    nodes.write_csv(data / "nodes.csv")
    pl.DataFrame(sample.edges, ["from", "to"], orient="row").write_csv(data / "edges.csv")

    read = graphmill.ReadOptions(task="share", fixed_columns="a")
    train = partial(run_flow, "train_sage", graphmill.SageConfig, data, read=read, hidden=16)

    first = train(epochs=40, dropout=0.0)
    assert first["metrics"]["test"]["closeness"] > 0.9
    graphmill.load_model(first["model_path"]).predict(tmp_path / "out.csv")
    assert np.abs(pl.read_csv(tmp_path / "out.csv")["share"].to_numpy() - shares).mean() < 0.1
    second = train(epochs=1, warm_start=True)
    assert min(second["promotion"]["scores"].values()) > 0.9
    with pytest.raises(graphmill.InputError, match=r"does not suit share\. Use closeness"):
        train(metric="rmse")
