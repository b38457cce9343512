"""A model's entity or relation names, searched in their file so that none need stay in memory."""

import difflib
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from graphmill.ingest.ids.name_index import NameIndex, composed
from graphmill.runtime.arrays import Array, offsets_of
from graphmill.tables.table_file import quoted

SHORTLIST = 2000


class StoredNames:
    """Maps between names and their numbers, which are their rows in one Parquet file."""

    def __init__(self, path: Path, integers: bool, kinds: Sequence[str] = ()) -> None:
        """With `kinds`, each name is stored behind its kind, as in `user:7`, and only these are searched."""
        self._file, self._kinds = pa.parquet.ParquetFile(path), kinds
        self._type = pa.int64() if integers else pa.string()
        metadata = self._file.metadata
        self._row_groups = [metadata.row_group(i) for i in range(metadata.num_row_groups)]
        self._starts = offsets_of(np.array([group.num_rows for group in self._row_groups]))
        self._held = list[pa.Array]()
        self._index: tuple[NameIndex, Array] | None = None

    def __len__(self) -> int:
        return int(self._starts[-1])

    def hold(self, room: int) -> int:
        """Keep the names in memory with an index, if they fit `room`. Returns the memory taken."""
        size = sum(group.total_byte_size for group in self._row_groups) + 32 * len(self)
        if size > room:
            return 0
        self._held = [self._group(number) for number in range(len(self._row_groups))]
        index = NameIndex(len(self), 0)
        if not any(index.add(each["name"]) for each in self._groups()):
            self._index = index, self.all_numbers()
        return size

    def _group(self, number: int) -> pa.Array:
        if self._held:
            return self._held[number]
        return self._file.read_row_group(number, use_threads=False).column(0).combine_chunks()

    def _groups(self) -> Iterator[pl.DataFrame]:
        """Yield the `index` and the `name` of those that are searched."""
        for number, start in enumerate(self._starts[:-1].tolist()):
            group = pl.Series("name", self._group(number)).to_frame().with_row_index(offset=start)
            if self._kinds:
                kind, name = group["name"].str.splitn(":", 2).struct.unnest()
                group = group.with_columns(name=name).filter(kind.is_in(self._kinds))
            yield group

    def batches(self) -> Iterator[pl.Series]:
        """Yield the names that are searched, in the order of `all_numbers`."""
        return (group["name"] for group in self._groups())

    def all_numbers(self) -> Array:
        if self._index:
            return self._index[1]
        numbers = [group["index"].to_numpy() for group in self._groups()]
        return np.concatenate(numbers).astype(np.int32)

    def holds(self, numbers: Array) -> Array:
        """Return a mask of the numbers whose names are searched."""
        if not (self._kinds and len(numbers)):
            return np.ones(len(numbers), bool)
        return np.isin(numbers, self.all_numbers())

    def namesakes(self, names: pl.Series) -> Iterator[pl.DataFrame]:
        """Yield the `index` of each stored name that is among `names`, and its composed spelling, `alike`."""
        wanted = composed(names).unique().rename("alike").to_frame()
        for group in self._groups():
            own = group.select("index", alike=composed(group["name"]))
            # The names that are kept are the caller's, since the group's would keep it all in memory.
            yield wanted.join(own, "alike")

    def numbers(self, names: pl.Series) -> Array:
        """Return each name's number, or -1. A name whose accents are composed otherwise matches too."""
        if self._index:
            rows = self._index[0].rows(names)
            return np.where(rows < 0, -1, self._index[1][rows])
        wanted, found = composed(names).n_unique(), []
        for group in self.namesakes(names):
            found.append(group)
            if sum(map(len, found)) >= wanted:
                break
        known = pl.concat(found).unique("alike", keep="first", maintain_order=True)
        return (
            composed(names)
            .replace_strict(known["alike"], known["index"], default=-1, return_dtype=pl.Int32)
            .to_numpy()
        )

    def columns(self, numbers: Array) -> dict[str, pa.Array]:
        """Return `id`, as integers if all of the model's are, and `kind` if there are kinds."""
        distinct, places = np.unique(numbers, return_inverse=True)
        cuts, pieces = np.searchsorted(distinct, self._starts), [pa.array([], pa.large_string())]
        for group in np.flatnonzero(np.diff(cuts)).tolist():
            rows = distinct[cuts[group] : cuts[group + 1]] - self._starts[group]
            pieces.append(self._group(group).take(rows))
        found = {"id": pa.concat_arrays(pieces)}
        if self._kinds:
            parts = pc.split_pattern(found["id"], ":", max_splits=1)
            kinds = pc.list_element(parts, 0).cast(pa.string())
            found = {"id": pc.list_element(parts, 1), "kind": kinds}
        found["id"] = found["id"].cast(self._type)
        return {name: column.take(places) for name, column in found.items()}

    def take(self, numbers: Array) -> pa.Array:
        return self.columns(numbers)["id"]

    def hint(self, name: str) -> str:
        """Return a sentence that offers near matches, or nothing."""
        # Shortlist by shared starts, ends and length, which a typo or a missing prefix leaves nearly whole.
        text, lower = name.lower(), pl.col("name").str.to_lowercase()
        cuts = sorted({-(-len(text) * k // 8) for k in range(1, 9)})
        shared = sum(
            lower.str.starts_with(text[:n]).cast(pl.Int32) + lower.str.ends_with(text[-n:])
            for n in cuts
        )
        gap = (pl.col("name").str.len_chars().cast(pl.Int32) - len(text)).abs().clip(upper_bound=3)
        best = pl.DataFrame(schema={"name": pl.String})
        for group in self._groups():
            candidates = pl.concat([best, group.select("name").drop_nulls()])
            best = candidates.top_k(SHORTLIST, by=[2 * shared - gap, "name"])

        def likeness(other: str) -> float:
            forms = other.lower(), other.lower().replace("#", "/").rpartition("/")[2]
            return max(difflib.SequenceMatcher(None, text, form).ratio() for form in forms)

        scored = sorted((-likeness(each), each) for each in {*best["name"]})
        close = [name for score, name in scored[:3] if score <= min(-0.6, 0.95 * scored[0][0])]
        near = [quoted(name, 200) for name in close]
        return f" Did you mean {' or '.join(near)}?" if near else ""
