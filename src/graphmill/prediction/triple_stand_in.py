"""Letting counting answer for knowledge-graph embeddings that it clearly beats on validation."""

import numpy as np

from graphmill.assessment.intervals import Jackknife
from graphmill.assessment.stand_in import clear_winner
from graphmill.blending.facts import MODEL, sample_file
from graphmill.engines.kge.counting import Counting
from graphmill.graph.row_file import RowFile
from graphmill.ingest.facts import Index
from graphmill.model_facts import KgeVersion
from graphmill.runtime.arrays import Array
from graphmill.store.artifacts import Artifact
from graphmill.store.version_facts import StandIn


def _first(index: Index, part: str, count: int) -> Array:
    """Return a part's first triples, each as one value."""
    file = RowFile(index / f"{part}.npy")
    return file.read(0, min(count, len(file))).view("V12").ravel()


def winner_on_triples(index: Index, ranks: Array, rules: Artifact) -> StandIn | None:
    """Compare the model's `ranks` of validation's first triples with those of counting."""
    counted = np.load(rules / sample_file("counting", "valid"))
    # Validation's halves keep its order, so the first of one half include all that are needed.
    kept = np.isin(_first(index, "valid", len(counted)), _first(index, "stopping", len(counted)))
    both = {MODEL: ranks[: len(counted)], "counting": counted}
    found = Jackknife.of_means({x: (1 / y[kept]).mean(axis=1) for x, y in both.items()}, "mrr")
    return clear_winner(found, "mrr", found.items, "triples")


def counting_of(version: KgeVersion) -> Counting | None:
    """Return the counts that a version answers with, or None if its embeddings do."""
    if "stand_in" not in version.facts:
        return None
    return Counting(version / "train.npy", version.facts["dataset"]["entities"])
