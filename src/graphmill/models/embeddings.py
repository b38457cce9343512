"""A version's embeddings under the user's ids, whichever engine made it."""

from collections.abc import Iterator

from graphmill.models.result_file import Columns
from graphmill.runtime.memory import Budget
from graphmill.store.artifacts import Artifact
from graphmill.store.store import Store


def embeddings_of(store: Store, version: Artifact, budget: Budget) -> Iterator[Columns]:
    if version["engine"] == "kge":
        from graphmill.models.links import Links

        return Links(version, budget).entity_rows()
    from graphmill.models.node_outputs import scoring_on

    return scoring_on(store, version, None, budget).embeddings()
