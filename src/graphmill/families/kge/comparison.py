"""Scoring the versions of knowledge-graph embeddings on today's triples that are kept for promotion."""

from graphmill.engines.kge.evaluation import filtered_ranks, rank_metrics
from graphmill.engines.kge.plan import RANKING_BYTES, TableLayout
from graphmill.engines.kge.tables import EmbeddingTables
from graphmill.families.kge.facts import KgeVersion
from graphmill.families.kge.history import History, only_renames
from graphmill.families.kge.stand_in import counting_of
from graphmill.graph.row_file import RowFile
from graphmill.ingest.facts import Index
from graphmill.ingest.source import SPLITS
from graphmill.prediction.family import Workspace
from graphmill.release.promotion import Comparison
from graphmill.runtime.arrays import NodeIds
from graphmill.store.registry import reference

TRAINING_TRIPLES = 250
"""The new version is also scored on this many of its own training triples."""


def compare_on_triples(
    workspace: Workspace, index: Index, most: int, version: KgeVersion, rivals: list[KgeVersion]
) -> Comparison:
    """Compare the new `version` with its `rivals` by filtered MRR, on at most `most` triples.

    They come from the promotion.npy of `index`, today's ingested triples. One is dropped if any rival
    does not know its names, or was trained on it. A version with a stand-in is ranked by its counts.
    """
    # If only the table of entities changed, and no weight or triple, no score can judge the change.
    renames = "its table of entities" if rivals and only_renames(version, rivals[0]) else None
    today, file, numbers = History(index), RowFile(index / "promotion.npy"), {}
    triples = file.read(0, min(len(file), 4 * most))
    for rival in rivals:
        history = History(rival)  # its names and its training triples, as hashes
        # These give the rival's number for each of today's entities and relations, or -1.
        entities, relations = numbers[reference(rival)] = today.numbers_in(history)
        known = (entities[triples[:, ::2]] >= 0).all(axis=1) & (relations[triples[:, 1]] >= 0)
        triples = triples[known & ~history.has_trained(today.hashes(triples))]
        del history
    del today

    def score(each: KgeVersion, sample: NodeIds) -> float | None:
        files, renumbering = [index / f"{s}.npy" for s in SPLITS[:2]], numbers.get(reference(each))
        memory = max(RANKING_BYTES, workspace.budget.working // 4)
        if counting := counting_of(each):
            ranks = counting.ranks(sample, files, memory, renumbering)
        else:
            tables = EmbeddingTables(each.path, TableLayout(**each.facts["layout"]))
            ranks = filtered_ranks(tables, sample, files, memory, renumbering, workspace.gpu)
        return rank_metrics(ranks)["mrr"]  # type: ignore[no-any-return]

    scores = {reference(each): score(each, triples[:most]) for each in (version, *rivals)}
    count = min(TRAINING_TRIPLES, index.facts["train"])
    on_training = score(version, RowFile(index / "train.npy").read(0, count))
    ages = bool(index.facts.get("time_split"))  # then any version's score falls as it ages
    return Comparison("mrr", len(triples[:most]), scores, on_training, {}, ages, renames)
