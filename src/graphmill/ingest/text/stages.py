"""Gives a stored column of text as vectors: hashed n-grams, beside any from a sentence encoder.

`TextColumn.of` has those encoded by the `embed` stage, which adds an artifact to the store for each piece.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from graphmill.ingest.text.facts import EMBEDDINGS, EmbedFacts, text_file
from graphmill.ingest.text_encoder import SentenceEncoder, sentence_encoder, uses_sentences
from graphmill.runtime.devices import Gpu
from graphmill.store.artifacts import Artifact, Draft
from graphmill.store.keys import key_of
from graphmill.store.store import Stage, Store

if TYPE_CHECKING:
    import polars as pl

    from graphmill.runtime.arrays import Rows


NGRAM_WEIGHT = 0.5
"""Beside an embedding, n-grams keep the rare words, and those beyond the encoder's last token."""


@dataclass(frozen=True)
class TextPiece:
    """One group of rows in one of an artifact's files of text."""

    home: Artifact
    column: int
    number: int
    file: int = 0

    @property
    def name(self) -> str:
        return text_file(self.column, self.file)


Embedded = Artifact[EmbedFacts]
Embed = Callable[[SentenceEncoder, list[TextPiece]], list[Embedded]]


def embed_stage(
    store: Store, encoder: SentenceEncoder, piece: TextPiece, gpu: Gpu | None
) -> Stage[EmbedFacts]:
    def build(draft: Draft) -> EmbedFacts:
        from graphmill.ingest.text.files import read_piece
        from graphmill.ingest.text.sentences import write_embeddings

        texts = read_piece(piece.home / piece.name, piece.number)
        return write_embeddings(store, encoder, texts, gpu, draft)

    content = piece.home.files[piece.name]["xxh3"]
    return Stage("embed", 1, (), [encoder.key, content, piece.number], build)


@dataclass(frozen=True)
class TextColumn:
    """A column's vectors: its n-grams, hashed at this `width`, beside any that are `embedded` already."""

    pieces: list[TextPiece]
    width: int
    embedded: list[Embedded]

    @staticmethod
    def of(
        store: Store, pieces: list[TextPiece], width: int, named: str | None, embed: Embed
    ) -> "TextColumn":
        if named and uses_sentences(named):
            return TextColumn(pieces, width, embed(sentence_encoder(store, named), pieces))
        return TextColumn(pieces, width, [])

    @cached_property
    def piece_keys(self) -> list[str]:
        """Return, for each piece, a hash of all that decides its vectors."""
        artifacts = {piece.home.key: piece.home for piece in self.pieces}
        files = {key: artifact.files for key, artifact in artifacts.items()}
        embedded = [each.key for each in self.embedded] or [""] * len(self.pieces)
        return [
            key_of(files[piece.home.key][piece.name]["xxh3"], piece.number, self.width, encoded)
            for piece, encoded in zip(self.pieces, embedded, strict=True)
        ]

    @property
    def key(self) -> str:
        return key_of(self.piece_keys)

    def blocks(self, only: int | None = None) -> Iterator["Rows"]:
        """Yield the vectors of all pieces, or of the one with this number."""
        import numpy as np

        from graphmill.ingest.text.files import read_piece
        from graphmill.ingest.text.ngrams import hashed_ngrams

        for number in range(len(self.pieces)) if only is None else [only]:
            piece = self.pieces[number]
            texts = read_piece(piece.home / piece.name, piece.number)
            embedded = np.load(self.embedded[number] / EMBEDDINGS) if self.embedded else None
            for span in (slice(at, at + 2048) for at in range(0, len(texts), 2048)):
                rows = hashed_ngrams(texts[span], self.width)
                yield rows if embedded is None else np.hstack([embedded[span], NGRAM_WEIGHT * rows])


def text_vectors(cells: "pl.Series", width: int, encoder: SentenceEncoder | None) -> "Rows":
    """Return the vectors that a `TextColumn` would give a few texts. Nothing is stored."""
    import numpy as np

    from graphmill.ingest.text.files import as_prose
    from graphmill.ingest.text.ngrams import hashed_ngrams
    from graphmill.ingest.text.sentences import embeddings_of_few

    texts = as_prose(cells)
    rows = hashed_ngrams(texts, width)
    return np.hstack([embeddings_of_few(encoder, texts), NGRAM_WEIGHT * rows]) if encoder else rows


def embed_here(store: Store, gpu: Gpu | None) -> Embed:
    """Return a way to encode pieces outside a job, one after another."""
    return lambda encoder, pieces: [store.run(embed_stage(store, encoder, x, gpu)) for x in pieces]
