"""The stage that adds to each node's features its text, and what its edges' columns say."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import TYPE_CHECKING

from graphmill.graph.facts import FeatureFacts
from graphmill.ingest.dataset import Dataset
from graphmill.ingest.text.stages import Embed, Piece, TextColumn
from graphmill.runtime.memory import Budget
from graphmill.store.artifacts import Artifact, Draft
from graphmill.store.keys import key_of
from graphmill.store.store import Stage, Store

if TYPE_CHECKING:
    from graphmill.graph.features import DiskFeatures
    from graphmill.runtime.arrays import Rows

TEXT_LENGTH = 4.0
"""Beside other features, a text's vector is as long as that of a bag of 16 words."""


class ExtrasFacts(FeatureFacts):
    form: str
    """This is a hash of what the columns stand for."""
    groups: list[str]
    """Each group of texts has a hash of its place and its vectors."""


def _side_by_side(streams: list[Iterator["Rows"]]) -> Iterator["Rows"]:
    """Join streams of the same rows, whose blocks differ in length."""
    import numpy as np

    from graphmill.graph.features import chunk_rows

    held = [next(each) for each in streams]
    most = chunk_rows(sum(each.shape[1] for each in held))
    while count := min(most, *map(len, held)):
        yield np.hstack([each[:count] for each in held], dtype=np.float32)
        held = [
            x[count:] if len(x) > count else next(y, x[:0])
            for x, y in zip(held, streams, strict=True)
        ]


def _numbered(blocks: Iterable["Rows"], first: int = 0) -> Iterator[tuple[int, "Rows"]]:
    for rows in blocks:
        yield first, rows
        first += len(rows)


def _write(draft: Draft, nodes: int, streams: list[Iterator["Rows"]]) -> FeatureFacts:
    from graphmill.ingest.nodes.reader import FeatureWriter

    first = next(blocks := _side_by_side(streams))
    with FeatureWriter(draft, nodes, first.shape[1]) as writer:
        for rows in chain([first], blocks):
            writer.append(rows)
    return writer.facts


def _patch(
    draft: Draft, nodes: int, earlier: Artifact[ExtrasFacts], blocks: Iterable[tuple[int, "Rows"]]
) -> FeatureFacts:
    from graphmill.graph.patches import PatchWriter
    from graphmill.ingest.nodes.reader import largest_of

    largest = earlier.facts["largest"]
    with PatchWriter(earlier, draft) as writer:
        for first, rows in blocks:
            writer.put_if_changed(first, rows)
            largest = max(largest, largest_of(rows))
    return {"nodes": nodes, "width": earlier.facts["width"], "largest": largest}


def _stale_groups(
    store: Store,
    earlier: Artifact[ExtrasFacts],
    own: Artifact | None,
    groups: list[list[int]],
    keys: list[str],
) -> list[int]:
    """Return the groups of texts whose rows may differ from the earlier ones, given the `own` features."""
    from graphmill.graph.patches import changed_rows

    inputs, same = store.inputs_of(earlier), set(earlier.facts["groups"])
    changed = changed_rows(inputs[0], own) if inputs and own else None
    return [
        number
        for number, (first, count, *_) in enumerate(groups)
        if keys[number] not in same
        or (own and (changed is None or changed[first : first + count].any()))
    ]


def extras_stage(
    store: Store, dataset: Dataset, encoder: str | None, budget: Budget, embed: Embed
) -> Stage[ExtrasFacts] | None:
    """Return the stage, or None if the dataset has neither text nor columns on its edges."""
    extras, home = dataset.record.facts["extras"], dataset.parts.get("texts")
    groups = home.facts["groups"] if home else []
    texts = [
        TextColumn.of(
            store, [Piece(home, column, x[3], x[2]) for x in groups], width, encoder, embed
        )
        for column, width in enumerate(extras["texts"].values())
        if home
    ]
    messages, nodes = dataset.parts.get("messages"), dataset.shape.nodes
    # Beside text, the features that stand in for none are only noise.
    has_own = not (texts and dataset.record.facts["encoders"][0]["kind"] == "structure")
    length = TEXT_LENGTH if has_own else 1.0

    def with_texts(own: "DiskFeatures", number: int | None = None) -> list[Iterator["Rows"]]:
        """Return the streams of all rows, or of one group's."""
        first, count = (0, nodes) if number is None else groups[number][:2]
        starts = range(first, first + count, own.chunk_rows)
        ranges = [(at, min(first + count, at + own.chunk_rows)) for at in starts]
        streams: list[Iterator[Rows]] = [(x for _, x in own.read_ranges(ranges))] * has_own
        return streams + [(length * rows for rows in each.blocks(number)) for each in texts]

    def with_messages(own: "DiskFeatures", home: Artifact, step: Draft) -> list[Iterator["Rows"]]:
        from graphmill.graph.facts import FEATURES
        from graphmill.graph.features import DiskFeatures
        from graphmill.graph.message_copies import message_files
        from graphmill.graph.message_means import means_of_values, weighted_means

        if texts:
            _write(step, nodes, with_texts(own))
            own = DiskFeatures(step / FEATURES)
        files, memory = message_files(home), dataset.shape.block_bytes(budget) // 2
        streams = [(rows for _, rows in own.scan()), means_of_values(files, nodes, memory)]
        return streams + [weighted_means(files, own, memory)] * bool(extras["weight"])

    def build(draft: Draft) -> ExtrasFacts:
        form = key_of(
            extras,
            encoder,
            dataset.shape.width,
            has_own,
            [x.facts["width"] for y in texts for x in y.embedded[:1]],
        )
        keys = [key_of(x[0], [each.piece_keys[i] for each in texts]) for i, x in enumerate(groups)]
        found = (x for x in store.earlier("extras") if x.facts.get("form") == form)
        earlier = next((each for each in found if each.facts["nodes"] <= nodes), None)
        with dataset.open_features() as own, store.draft() as step:
            if earlier and not messages:
                stale = _stale_groups(
                    store, earlier, dataset.features if has_own else None, groups, keys
                )
                blocks = (_numbered(_side_by_side(with_texts(own, i)), groups[i][0]) for i in stale)
                facts = _patch(draft, nodes, earlier, chain.from_iterable(blocks))
            else:
                streams = with_messages(own, messages, step) if messages else with_texts(own)
                facts = (
                    _patch(draft, nodes, earlier, _numbered(_side_by_side(streams)))
                    if earlier
                    else _write(draft, nodes, streams)
                )
        return {
            "nodes": nodes,
            "width": facts["width"],
            "largest": facts["largest"],
            "form": form,
            "groups": keys,
        }

    inputs, settings = (
        [dataset.features, *filter(None, [messages])],
        [[x.key for x in texts], extras["weight"]],
    )
    return Stage("extras", 2, inputs, settings, build) if texts or messages else None
