"""Lets the baseline that counts each relation's answers stand in for embeddings that it clearly beats."""

from graphmill.assessment.intervals import Jackknife
from graphmill.assessment.stand_in import clear_winner
from graphmill.blending.facts import MODEL
from graphmill.engines.kge.counting import FrequencyBaseline
from graphmill.engines.kge.evaluation import filtered_ranks
from graphmill.engines.kge.tables import EmbeddingTables
from graphmill.families.kge.facts import KgeVersion
from graphmill.graph.row_file import RowFile
from graphmill.ingest.facts import Index
from graphmill.runtime.devices import Gpu
from graphmill.store.version_facts import StandIn

CLOSE = 0.8
"""The costly ranking by embeddings is spared if counting has under this share of their best MRR."""


def winner_on_triples(
    index: Index, tables: EmbeddingTables, best_mrr: float, most: int, memory: int, gpu: Gpu | None
) -> StandIn | None:
    """Compare both on `most` triples of the half that picks the epoch. The test split is not read."""
    file, known = RowFile(index / "stopping.npy"), [index / "train.npy", index / "valid.npy"]
    triples = file.read(0, min(most, len(file)))
    counted = FrequencyBaseline(known[0], tables.layout.entities).ranks(triples, known, memory)
    if not len(triples) or (1 / counted).mean() < CLOSE * best_mrr:
        return None
    both = {MODEL: filtered_ranks(tables, triples, known, memory, gpu=gpu), "counting": counted}
    found = Jackknife.of_means({x: (1 / y).mean(axis=1) for x, y in both.items()}, "mrr")
    return clear_winner(found, "mrr", found.items, "triples")


def counting_of(version: KgeVersion) -> FrequencyBaseline | None:
    """Return the counts that a version answers with, or None if its embeddings do."""
    if "stand_in" not in version.facts:
        return None
    return FrequencyBaseline(version / "train.npy", version.facts["dataset"]["entities"])
