"""`--features-from`: stores the features again, with another model's embeddings (or zeros) joined by id."""

from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING

from graphmill.graph.facts import FEATURES, JoinFacts
from graphmill.ingest.dataset import Dataset
from graphmill.prediction.family import trained_model
from graphmill.prediction.opening import embeddings_of
from graphmill.runtime.errors import InputError
from graphmill.runtime.memory import Budget
from graphmill.runtime.progress import note
from graphmill.store.artifacts import Draft
from graphmill.store.registry import reference
from graphmill.store.store import Stage, Store
from graphmill.store.version_facts import Version

if TYPE_CHECKING:
    import polars as pl

    from graphmill.runtime.arrays import Rows


def _scaled_chunks(
    store: Store, other: Version, budget: Budget
) -> Iterator[tuple["pl.Series", list["pl.Series"], "Rows"]]:
    """Yield some of a model's ids, the names that a node may have each under, and their embeddings."""
    import numpy as np
    import polars as pl

    scale, kinds = 0.0, trained_model(other).id_kinds
    for chunk in embeddings_of(store, other, budget):
        values = chunk["embedding"].flatten().to_numpy().reshape(len(chunk["id"]), -1)
        # The scale comes from the other model's first rows, so that every graph gets the same numbers.
        scale = scale or 1 / (float(np.sqrt(np.square(values[:4096]).mean())) or 1)
        ids = pl.Series(chunk["id"]).cast(pl.String)
        names = [ids]
        if kinds:
            kind = pl.Series(chunk["kind"])
            names = [ids.zip_with(kind == kinds[0], kind + ":" + ids), kind + ":" + ids]
        yield ids, names, values * np.float32(scale)


class EmbeddingTable:
    """Writes another model's embeddings into the store once, and looks them up by id for new nodes."""

    def __init__(self, store: Store, other: Version, budget: Budget) -> None:
        import numpy as np

        from graphmill.graph.row_writer import RowWriter
        from graphmill.graph.scattered import ScatteredRows
        from graphmill.ingest.ids.name_index import composed, hash_names

        def build(draft: Draft) -> None:
            chunks = _scaled_chunks(store, other, budget)
            first, hashes = next(chunks), []
            with RowWriter(draft / FEATURES, np.float32, first[2].shape[1:]) as writer:
                for _, names, values in chain([first], chunks):
                    hashes.append(np.column_stack([hash_names(composed(x)) for x in names]))
                    writer.append(values)
            flat = np.concatenate(hashes).ravel()
            order = np.argsort(flat)
            np.save(draft / "hashes.npy", flat[order])
            np.save(draft / "rows.npy", (order // len(first[1])).astype(np.int32))

        with store.running():
            table = store.run(Stage("embedding-table", 1, [other], None, build))
            self._hashes, self._places = (np.load(table / x) for x in ("hashes.npy", "rows.npy"))
            self._values = ScatteredRows(table / FEATURES, False)

    def rows(self, names: "pl.Series") -> "Rows":
        """Return each name's embedding, or zeros."""
        from graphmill.graph.pair_lists import find_hashes
        from graphmill.ingest.ids.name_index import composed, hash_names

        found = find_hashes(self._hashes, hash_names(composed(names)))
        return self._values.take(self._places[found]) * (found >= 0)[:, None]


def _write_joined(
    store: Store, dataset: Dataset, other: Version, budget: Budget, draft: Draft
) -> JoinFacts:
    import numpy as np

    from graphmill.graph.features import DiskFeatures, empty_rows
    from graphmill.graph.row_writer import RowWriter, write_rows
    from graphmill.ingest.ids.node_ids import index_of

    nodes, own_width = dataset.shape.nodes, dataset.shape.width
    index = index_of(dataset.ids)
    places, largest = np.full(nodes, -1, np.int32), dataset.features.facts["largest"]
    chunks = _scaled_chunks(store, other, budget.holding(24 * nodes))
    first, kinds = next(chunks), trained_model(other).id_kinds
    width = first[2].shape[1]
    with store.scratch() as scratch:
        with RowWriter(scratch / "matched.npy", np.float32, (width,)) as writer:
            for _, names, values in chain([first], chunks):
                rows = np.max([index.rows(each) for each in names], axis=0)
                matched = values[rows >= 0]
                places[rows[rows >= 0]] = writer.rows + np.arange(len(matched))
                writer.append(matched)
                largest = max(largest, float(np.abs(matched).max(initial=0)))
        if not writer.rows:
            raise InputError(
                f"--features-from: no node's id is among those of {reference(other)}, "
                f"such as {first[0][0]!r}. The two must name things alike."
            )
        if kinds:
            note(
                f"A node with the id 7 gets the embedding of {kinds[0]} 7. For {kinds[1]} 7, write "
                f"its id as {kinds[1]}:7."
            )
        del index
        step = max(1, dataset.shape.block_bytes(budget) // (4 * (own_width + width) + 64))
        on_disk = DiskFeatures(scratch / "matched.npy")
        block = empty_rows(min(step, nodes), own_width + width)

        def blocks(own: DiskFeatures) -> Iterator["Rows"]:
            for start in range(0, nodes, step):
                some = places[start : start + step]
                own.take(np.arange(start, start + len(some)), block[:, :own_width])
                block[: len(some), own_width:] = 0
                on_disk.take(some[some >= 0], block[:, own_width:], np.flatnonzero(some >= 0))
                yield block[: len(some)]

        with dataset.open_features() as own:
            write_rows(draft, FEATURES, np.float32, (nodes, own_width + width), blocks(own))
    return {"nodes": nodes, "width": own_width + width, "largest": largest, "matched": writer.rows}


def join_stage(store: Store, dataset: Dataset, other: Version, budget: Budget) -> Stage[JoinFacts]:
    build = partial(_write_joined, store, dataset, other, budget)
    return Stage("join", 1, [dataset.ids, dataset.features, other], None, build)
