"""The `extras` stage appends to each node's features its text's vectors and its edges' mean values.

It writes a new matrix, or a patch on an earlier one. With a sentence encoder, just making the stage calls
`embed`, which encodes the texts into the store.
"""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import TYPE_CHECKING

from graphmill.graph.facts import FeatureFacts
from graphmill.ingest.dataset import Dataset
from graphmill.ingest.text.stages import Embed, TextColumn, TextPiece
from graphmill.runtime.memory import Budget
from graphmill.store.artifacts import Artifact, Draft
from graphmill.store.keys import key_of
from graphmill.store.store import Stage, Store

if TYPE_CHECKING:
    from graphmill.graph.features import DiskFeatures
    from graphmill.runtime.arrays import Rows

TEXT_LENGTH = 4.0
"""Beside other features, a text's vector is as long as that of a bag of 16 words."""


class ExtendedFacts(FeatureFacts):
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
            rows[count:] if len(rows) > count else next(stream, rows[:0])
            for rows, stream in zip(held, streams, strict=True)
        ]


def _numbered(blocks: Iterable["Rows"], first: int = 0) -> Iterator[tuple[int, "Rows"]]:
    for rows in blocks:
        yield first, rows
        first += len(rows)


def _write(draft: Draft, nodes: int, streams: list[Iterator["Rows"]]) -> FeatureFacts:
    from graphmill.ingest.nodes.reader import FeatureWriter

    blocks = _side_by_side(streams)
    first = next(blocks)
    with FeatureWriter(draft, nodes, first.shape[1]) as writer:
        for rows in chain([first], blocks):
            writer.append(rows)
    return writer.facts


def _patch(
    draft: Draft, nodes: int, earlier: Artifact[ExtendedFacts], blocks: Iterable[tuple[int, "Rows"]]
) -> FeatureFacts:
    """Write only the rows that differ from the `earlier` features."""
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
    earlier: Artifact[ExtendedFacts],
    base: Artifact | None,
    groups: list[list[int]],
    keys: list[str],
) -> list[int]:
    """Return the groups of texts whose rows may differ from the earlier ones, given the `base` features."""
    from graphmill.graph.patches import changed_rows

    inputs, same = store.inputs_of(earlier), set(earlier.facts["groups"])
    changed = changed_rows(inputs[0], base) if inputs and base else None
    return [
        number
        for number, (first, count, *_) in enumerate(groups)
        if keys[number] not in same
        or (base and (changed is None or changed[first : first + count].any()))
    ]


def extras_stage(
    store: Store, dataset: Dataset, encoder: str | None, budget: Budget, embed: Embed
) -> Stage[ExtendedFacts] | None:
    """Return the stage, or None if the dataset has neither text nor columns on its edges."""
    extras, artifact = dataset.record.facts["extras"], dataset.parts.get("texts")
    groups = artifact.facts["groups"] if artifact else []
    texts = list[TextColumn]()
    if artifact:
        for column, width in enumerate(extras["texts"].values()):
            pieces = [TextPiece(artifact, column, number, file) for _, _, file, number in groups]
            texts.append(TextColumn.of(store, pieces, width, encoder, embed))
    messages, nodes = dataset.parts.get("messages"), dataset.shape.nodes
    # Beside text, the features that stand in for none are only noise.
    has_base = not (texts and dataset.record.facts["encoders"][0]["kind"] == "structure")
    length = TEXT_LENGTH if has_base else 1.0

    def with_texts(base: "DiskFeatures", number: int | None = None) -> list[Iterator["Rows"]]:
        """Return the streams of all rows, or of one group's."""
        first, count = (0, nodes) if number is None else groups[number][:2]
        starts = range(first, first + count, base.chunk_rows)
        ranges = [(at, min(first + count, at + base.chunk_rows)) for at in starts]
        streams: list[Iterator[Rows]] = []
        if has_base:
            streams.append(rows for _, rows in base.read_ranges(ranges))
        return streams + [(length * rows for rows in text.blocks(number)) for text in texts]

    def with_messages(base: "DiskFeatures", part: Artifact, step: Draft) -> list[Iterator["Rows"]]:
        from graphmill.graph.facts import FEATURES
        from graphmill.graph.features import DiskFeatures
        from graphmill.graph.message_copies import message_files
        from graphmill.graph.message_means import means_of_values, weighted_means

        if texts:
            _write(step, nodes, with_texts(base))
            base = DiskFeatures(step / FEATURES)
        files, memory = message_files(part), dataset.shape.block_bytes(budget) // 2
        streams = [(rows for _, rows in base.scan()), means_of_values(files, nodes, memory)]
        return streams + ([weighted_means(files, base, memory)] if extras["weight"] else [])

    def build(draft: Draft) -> ExtendedFacts:
        widths = [first.facts["width"] for text in texts for first in text.embedded[:1]]
        form = key_of(extras, encoder, dataset.shape.width, has_base, widths)
        keys = [
            key_of(group[0], [text.piece_keys[i] for text in texts])
            for i, group in enumerate(groups)
        ]
        found = (each for each in store.earlier("extras") if each.facts.get("form") == form)
        earlier = next((each for each in found if each.facts["nodes"] <= nodes), None)
        with dataset.open_features() as base, store.draft() as step:
            if earlier and not messages:
                features = dataset.features if has_base else None
                stale = _stale_groups(store, earlier, features, groups, keys)
                blocks = (
                    _numbered(_side_by_side(with_texts(base, i)), groups[i][0]) for i in stale
                )
                facts = _patch(draft, nodes, earlier, chain.from_iterable(blocks))
            else:
                streams = with_messages(base, messages, step) if messages else with_texts(base)
                if earlier:
                    facts = _patch(draft, nodes, earlier, _numbered(_side_by_side(streams)))
                else:
                    facts = _write(draft, nodes, streams)
        return {**facts, "nodes": nodes, "form": form, "groups": keys}

    inputs = [dataset.features, *filter(None, [messages])]
    settings = [[text.key for text in texts], extras["weight"]]
    return Stage("extras", 2, inputs, settings, build) if texts or messages else None
