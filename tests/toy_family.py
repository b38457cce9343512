"""A whole family of models in one file outside the package: each shop's mean sales, from a CSV file."""

import csv
import json
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import ClassVar

from graphmill.jobs.training import TrainingEngine
from graphmill.prediction.family import Live, OpenModel, TrainedModel
from graphmill.release.lineage import NewModel
from graphmill.release.promotion import Comparison
from graphmill.runtime.settings import setting
from graphmill.store.registry import reference
from graphmill.store.store import Stage
from graphmill.tasks.stage_task import stage_task
from graphmill.training.loop import Epoch, history

MEANS = "means.json"


@dataclass(frozen=True, kw_only=True)
class SalesOptions:
    amount_column: str = setting("sales", "The column of amounts.")


@dataclass(frozen=True, kw_only=True)
class MeansConfig:
    shift: float = setting(0.0, "Add this to every mean.")


@dataclass(frozen=True)
class SalesFile:
    name: str
    files: dict
    options: SalesOptions


def load(artifact, file):
    return json.loads((artifact / file).read_text())


def closeness(model, rows):
    means = load(model, MEANS)
    return 1 / (1 + fmean(abs(means[shop] - amount) for shop, amount in rows))


@stage_task
def ingest(job, source):
    checksums = {"sales": job.store.inputs.identify(source.files["sales"]).checksum}

    def build(draft):
        with source.files["sales"].open() as file:
            rows = [
                (x["shop"], float(x[source.options.amount_column])) for x in csv.DictReader(file)
            ]
        splits = {name: rows[first::3] for first, name in enumerate(("train", "valid", "test"))}
        (draft / "rows.json").write_text(json.dumps(splits))
        sizes = {name: len(own) for name, own in splits.items()}
        return {"summary": sizes, "files": checksums, "notes": [], "rows": []}

    return Stage("ingest", 1, [], [checksums, source.options], build)


@stage_task
def train(job, data, config):
    def build(draft):
        rows = load(data, "rows.json")["train"]
        shops = sorted({shop for shop, _ in rows})
        means = {x: config.shift + fmean(y for shop, y in rows if shop == x) for x in shops}
        (draft / MEANS).write_text(json.dumps(means))
        return history([Epoch(0.0, None, None)])

    return Stage("train", 1, [data], config, build)


@stage_task
def evaluate(job, data, trained):
    def build(draft):
        splits = load(data, "rows.json")
        metrics = {x: {"closeness": closeness(trained, splits[x])} for x in ("valid", "test")}
        assessment = {"baselines": {}, "intervals": {}, "against_baselines": None}
        return {"metrics": metrics, "breakdown": [], "assessment": assessment}

    return Stage("evaluate", 1, [data, trained], None, build)


def columns(means, shops):
    import pyarrow as pa

    return {"id": pa.array(shops), "prediction": pa.array([means[shop] for shop in shops])}


class LiveMeans(Live):
    def __init__(self, means):
        self._means = means

    def predict(self, request):
        return columns(self._means, request.ids)


class OpenMeans(OpenModel):
    def predict(self, request):
        means, ids = load(self.model.version, MEANS), request.ids
        return [columns(means, ids.read_text().split() if ids else list(means))]

    def live(self):
        return LiveMeans(load(self.model.version, MEANS))


class MeansModel(TrainedModel):
    purpose, metric = "predicts each shop's sales", "closeness"
    offers: ClassVar = {"predict": ("ids",)}

    def open(self, workspace, night):
        return OpenMeans(self, workspace)


class MeansEngine(TrainingEngine):
    name, title, config, read, family = "means", "Mean sales", MeansConfig, SalesOptions, MeansModel
    purpose = "Learn each shop's mean sales."
    help: ClassVar = {"data": "A CSV file of shops and their sales."}

    def locate(self, data, read):
        return SalesFile(Path(data).stem, {"sales": Path(data)}, read)

    def read_data(self, request, parent):
        return ingest(request.job, request.source)

    def fit(self, training, config):
        return train(training.request.job, training.data, config)

    def trained(self, fitted):
        return fitted, {}

    def evaluate(self, training, fitted):
        return evaluate(training.request.job, training.data, fitted)

    def new_model(self, training, fitted, scores):
        read, settings = training.data.facts, vars(training.request.config)
        facts = {
            **scores.facts,
            "engine": self.name,
            "settings": settings,
            "dataset": read["summary"],
        }
        return NewModel(facts, read["files"], lambda draft: draft.copy(fitted, MEANS))

    def compare(self, training, fitted, version, rivals):
        rows = load(training.data, "rows.json")["valid"]
        scores = {reference(each): closeness(each, rows) for each in (version, *rivals)}
        return Comparison("closeness", len(rows), scores, None)


ENGINE = MeansEngine()
