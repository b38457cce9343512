"""Yields the predictions of a model of nodes, with any reasons: for all nodes, or for those in a file."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import numpy as np
import polars as pl

from graphmill.families.nodes.asked_nodes import asked_logits
from graphmill.families.nodes.explain.explanation import reasons_of
from graphmill.families.nodes.realized import sampled
from graphmill.families.nodes.scoring.outputs import Scoring
from graphmill.ingest.dataset import Shape
from graphmill.ingest.facts import Ids
from graphmill.ingest.ids.name_index import hash_names
from graphmill.ingest.ids.node_ids import all_names
from graphmill.objectives.label_files import CLASSES
from graphmill.prediction.answers import Answers
from graphmill.prediction.id_columns import with_ids
from graphmill.prediction.label_answers import LogitSample, labelled_by
from graphmill.prediction.predictions import Predictions
from graphmill.prediction.reasons import ReasonColumn
from graphmill.prediction.requests import BatchRequest
from graphmill.runtime.progress import note
from graphmill.store.artifacts import Artifact
from graphmill.store.durable import read_json
from graphmill.tables.writing.result_file import Columns


def _with_names(ids: Ids, names: pl.Series, chunks: Iterable[Columns]) -> Iterator[Columns]:
    """Put an `id` column before chunks whose rows are in the order of `names`."""
    done, kind = 0, "string" if ids.facts["kind"] == "text" else "int64"
    for chunk in chunks:
        count = len(next(iter(chunk.values())))
        yield {"id": names.slice(done, count).rechunk().to_arrow().cast(kind)} | chunk
        done += count


def predictions(scoring: Scoring, nights: Sequence[Artifact], request: BatchRequest) -> Answers:
    """Refuse at once what exceeds the budget. The ledger gets nodes that had no label in any of `nights`."""
    ids, classes = scoring.graph["ids"], read_json(scoring.version / CLASSES)
    names, rows, tiles = asked_logits(scoring, request) if request.ids else (None, None, None)
    if request.ids and scoring.spread:
        note("The nodes of --ids are scored in this process. Only all nodes are given to workers.")
    shape = Shape(scoring.nodes if rows is None else len(rows), 0)
    given = request.probabilities, request.interval
    results = Predictions(scoring.objective, classes, shape.nodes, *given)
    if tiles is None:
        scoring.budget.holding(results.held_bytes).require(
            shape.least_bytes,
            f"the probabilities of {len(classes):,} classes on {shape.nodes:,} nodes",
            ", or leave out --probabilities",
        )
        tiles = scoring.for_all(False, results.held_bytes)
    every = all_names(ids.path, ids.facts) if names is None else [names]
    sample = LogitSample(scoring.version, map(hash_names, every), labelled_by(nights))
    reasons = ReasonColumn(reasons_of(scoring, rows, request.reasons) if request.reasons else None)

    chunks = reasons.added_to(results.columns(reasons.passing(sample.passing(tiles))))
    chunks = with_ids(ids, chunks) if names is None else _with_names(ids, names, chunks)
    kept = sample.places.astype(np.int32) if rows is None else rows[sample.places]
    return Answers(chunks, partial(sampled, scoring, sample, kept, rows is None))
