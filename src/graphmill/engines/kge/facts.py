"""What the evaluation of knowledge-graph embeddings records in its artifact's manifest."""

from graphmill.store.version_facts import ScoreFacts


class RankingFacts(ScoreFacts):
    evaluated_triples: dict[str, int]
