"""Encodes a node table's features, with a trained model's encoders or with newly fitted ones.

It writes no file, but sets the date order and decimal mark on the `TableFile`, which it may read again.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator

import numpy as np
import polars as pl

from graphmill.ingest.columns.encoders import Gaps, columns_of, encode, is_one_block
from graphmill.ingest.columns.gap_notes import gap_notes
from graphmill.ingest.columns.matrix_features import MatrixFeatures
from graphmill.ingest.columns.profile import Profile
from graphmill.ingest.columns.structure_features import ENCODER as STRUCTURE
from graphmill.ingest.facts import ColumnEncoder, GapFacts
from graphmill.ingest.source import NodeSource
from graphmill.runtime.arrays import Rows
from graphmill.runtime.errors import InputError
from graphmill.tables.table_file import TableFile

SAMPLE_ROWS = 1024
Batches = Callable[[list[str]], Iterator[tuple[int, pl.DataFrame]]]


def in_this_form(
    trained: list[ColumnEncoder], fitted: list[ColumnEncoder]
) -> list[ColumnEncoder] | None:
    """Adapt a model's one block of numbers to data that has them as columns, a vector or a matrix."""
    are_blocks = is_one_block(trained) and is_one_block(fitted)
    if not are_blocks or trained[0]["kind"] == fitted[0]["kind"] == "numbers":
        return None
    return [fitted[0] | {"center": trained[0]["center"], "scale": trained[0]["scale"]}]


def spell_as_trained(table: TableFile, encoders: list[ColumnEncoder]) -> None:
    """Set on `table` the training data's date order and decimal mark, for where it shows none."""
    for each in (each for each in encoders if each["kind"] == "numbers"):
        table.usual_day_first = each.get("day_first")
        table.decimal_mark = table.decimal_mark or each.get("decimal_mark")


def renamed(encoder: ColumnEncoder, table: TableFile, remedy: str) -> ColumnEncoder:
    """Return a model's encoder, with its columns spelled as this table spells them."""
    names = {name: table.require(name, remedy) for name in encoder["columns"]}
    found = encoder | {"columns": list(names.values())}
    if "dates" in encoder:
        found["dates"] = [names[name] for name in encoder["dates"]]
    if "blanks" in encoder:
        blanks = encoder["blanks"].items()
        found["blanks"] = {names.get(name, name): words for name, words in blanks}
    return found


class TableFeatures:
    """Turns rows into features. `encoders` is a guess from the first rows until `settle` has run."""

    def __init__(
        self,
        table: TableFile,
        sample: list[pl.Series],
        kinds: dict[str, str],
        source: NodeSource,
        matrix: MatrixFeatures | None,
    ) -> None:
        """`sample` has the first rows of each column that may be a feature, and `kinds` are the user's."""
        self._table, self.matrix, self._options = table, matrix, source.options
        self._candidates = [each.name for each in sample]
        self._gaps_by_piece = defaultdict[int, Gaps](Gaps)
        """These are listed by the first row of each piece of the table."""
        self._profile: Profile | None = None
        given = source.encoders or []
        spell_as_trained(table, given)
        lacking = [name for name in columns_of(given) if not table.find(name)]
        has_matrix = any(each["kind"] == "matrix" for each in given)
        if not given or lacking or has_matrix != bool(matrix):
            requested = bool(self._options.feature_columns)
            self._profile = Profile(table, sample, self._options.scale, requested, kinds)
            self.encoders = self._profile.encoders() + ([matrix.encoder()] if matrix else [])
            self._profile.begin_again()
        if given:
            adapted = in_this_form(given, self.encoders) if self._profile else None
            if has_matrix and not (matrix or adapted):
                raise InputError(
                    f"{table.path} has no matrix of features beside it, but the model was trained "
                    "with one. Pass --features."
                )
            remedy, self._profile = "The model was trained with it, so add it.", None
            self.encoders = adapted or [renamed(each, table, remedy) for each in given]
        self.encoders = self.encoders or [STRUCTURE]

    @property
    def columns(self) -> list[str]:
        return self._profile.columns if self._profile else columns_of(self.encoders)

    @property
    def likely_settled(self) -> bool:
        """Return whether to write features while the table is first read."""
        if self.matrix or self.encoders == [STRUCTURE]:
            return False
        plain = (one["kind"] in ("numbers", "vector") and not one["scale"] for one in self.encoders)
        return not self._profile or all(plain)

    def observe(self, first: int, frame: pl.DataFrame) -> bool:
        """Take a batch of rows, and return whether the guessed encoders can still be right."""
        if self._profile:
            self._profile.add(first, frame)
        return not self._profile or self._profile.clean

    def settle(self, batches: Batches) -> None:
        """Fit the final encoders, reading the table again for as long as a column was misread."""
        while self._profile and self._profile.misread(final=True):
            self._profile.begin_again()
            for first, frame in batches(self.columns):
                self._profile.add(first, frame)
        fitted = [self.matrix.fit(self._options.scale)] if self.matrix else []
        if self._profile:
            self.encoders = self._profile.encoders() + fitted or [STRUCTURE]

    def leave_out(self, reasons: dict[str, str]) -> None:
        """Do without some columns, once the encoders are fitted. The features must be written again."""
        assert self._profile
        self._profile.leave_out(reasons)
        matrix = [each for each in self.encoders if each["kind"] == "matrix"]
        self.encoders = self._profile.encoders() + matrix or [STRUCTURE]

    def encoded(self, first: int, frame: pl.DataFrame, beside: list[Rows] | None = None) -> Rows:
        gaps = self._gaps_by_piece[self._table.piece_start(first)]
        pieces = encode(self.encoders, frame, self._table, first, gaps) + (beside or [])
        return pieces[0] if len(pieces) == 1 else np.hstack(pieces)

    def rows(self, batches: Batches) -> Iterator[Rows]:
        with_matrix = self.matrix and self.encoders[-1]["kind"] == "matrix"
        chunks = self.matrix.rows(self.encoders[-1]) if self.matrix and with_matrix else iter(())
        held = list[Rows]()
        self._gaps_by_piece.clear()
        for first, frame in batches(columns_of(self.encoders)):
            while with_matrix and sum(map(len, held)) < len(frame):
                held.append(next(chunks).copy())
            beside = []
            if held:
                taken, rest = np.split(np.vstack(held), [len(frame)])
                beside, held = [taken], [rest]
            yield self.encoded(first, frame, beside)

    @property
    def _gaps(self) -> Gaps:
        total = Gaps()
        for each in self._gaps_by_piece.values():
            total.empty.update(each.empty)
            total.unseen.update(each.unseen)
        return total

    def gap_facts(self) -> list[GapFacts]:
        return [
            {"first": first, "empty": dict(+gaps.empty), "unseen": dict(+gaps.unseen)}
            for first, gaps in self._gaps_by_piece.items()
            if +gaps.empty or +gaps.unseen
        ]

    def keep_gaps(self, earlier: list[GapFacts], known: list[range]) -> None:
        """Count the gaps of an earlier reading that lie in the `known` rows, which are not read again."""
        starts = sorted(rows.start for rows in known)
        stops = sorted(rows.stop for rows in known)
        for each in earlier:
            if (at := bisect_right(starts, each["first"]) - 1) >= 0 and each["first"] < stops[at]:
                self._gaps_by_piece[starts[at]].empty.update(each["empty"])
                self._gaps_by_piece[starts[at]].unseen.update(each["unseen"])

    def notes(self, rows: int) -> list[str]:
        if self._profile:
            return self._profile.notes + self._profile.notes_on_words()
        return gap_notes(self._table.path.name, self.encoders, self._gaps, rows)

    @property
    def left_out(self) -> dict[str, str]:
        return self._profile.left_out if self._profile else {}

    def empty_shares(self, rows: int) -> dict[str, float]:
        """Return, by column, the share of its cells that are empty, if any are."""
        shares = {name: count / rows for name, count in self._gaps.empty.items() if count}
        return shares | {name: 1.0 for name, why in self.left_out.items() if why == "empty"}

    def described(self) -> dict[str, str]:
        """Return what each column was taken to be."""
        found = {
            name: f"left out: {self.left_out.get(name, 'the model does not use it')}"
            for name in self._candidates
        }
        for encoder in self.encoders:
            names = encoder["columns"]
            if encoder["kind"] == "category":
                of = f" commonest of {encoder['of']:,}" if encoder["of"] > encoder["width"] else ""
                found[names[0]] = f"category, {encoder['width']:,}{of} values"
                continue
            dates, missing = set(encoder.get("dates", ())), set(encoder.get("missing", ()))
            is_vector = encoder["kind"] == "vector"
            center, scale = encoder.get("center"), encoder.get("scale")
            for i, name in enumerate(names):
                kind = "date" if name in dates else "number"
                found[name] = f"vector of {encoder['width']:,}" if is_vector else kind
                if center and scale and (is_vector or (center[i], scale[i]) != (0, 1)):
                    found[name] += ", scaled"
                if i in missing:
                    found[name] += ", with empty cells"
        return found
