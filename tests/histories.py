"""Tables that change from night to night, saved as users save them."""

from pathlib import Path

import numpy as np
import polars as pl

FORMS = "parts", "csv", "parquet"


class GrowingTable:
    """A table as a list of batches: each a Parquet part under a name in no order, or all one file."""

    def __init__(self, folder, stem, form, rng):
        self.path = folder / f"{stem}.{'parquet' if form == 'parts' else form}"
        self.form, self.rng, self.batches, self.names = form, rng, [], []
        (self.path if form == "parts" else folder).mkdir(parents=True, exist_ok=True)

    @property
    def frame(self):
        return pl.concat(self.batches)

    def append(self, frame):
        self.batches.append(frame)
        self.names.append(None)
        self._save(len(self.batches) - 1)

    def change(self, edit, only=None):
        """Apply `edit` to each batch, or to one, and save those that it changes."""
        for at in range(len(self.batches)) if only is None else [only]:
            if not (edited := edit(self.batches[at])).equals(self.batches[at]):
                self.batches[at] = edited
                self._save(at)

    def some_batch(self):
        return int(self.rng.choice([at for at, each in enumerate(self.batches) if len(each) > 1]))

    def _save(self, at):
        if self.form != "parts":
            getattr(self.frame, f"write_{self.form}")(self.path)
            return
        if self.names[at] is None or self.rng.random() < 0.5:  # Spark renames what it rewrites
            (self.path / str(self.names[at])).unlink(missing_ok=True)
            self.names[at] = f"part-{self.rng.integers(10**9):09}.parquet"
        self.batches[at].write_parquet(self.path / self.names[at])


class GrowingGraph:
    CHANGES = "grow", "link", "relabel", "edit", "unlink", "remove"
    WORDS = np.array(["red green blue", "one two three", "cat dog bird"])

    def __init__(self, folder, form, seed=0, nodes=900, ids="n{}", texts=False, weights=False):
        self.folder, self.rng = folder, np.random.default_rng(seed)
        self.nodes, self.edges = (
            GrowingTable(folder, stem, form, self.rng) for stem in ("nodes", "edges")
        )
        self.count, self.alive, self._ids = 0, np.empty(0, int), ids
        self._texts, self._weights = texts, weights
        for _ in range(3):
            self.grow(nodes // 3)

    def ids(self, numbers):
        return pl.Series([self._ids.format(each) for each in numbers], dtype=pl.String)

    def grow(self, count=8):
        rng, numbers = self.rng, np.arange(self.count, self.count + count)
        self.count, self.alive, y = self.count + count, np.append(self.alive, numbers), numbers % 3
        x = (0.5 * np.eye(3, 4)[y] + 0.5 * rng.standard_normal((count, 4))).round(3)
        columns = {
            "id": self.ids(numbers),
            "label": pl.Series(np.array(["a", "b", "c"])[y]).set(
                pl.Series(rng.random(count) < 0.2), None
            ),
            **{f"f{j}": column for j, column in enumerate(x.T)},
            "age": pl.Series(rng.integers(18, 80, count)).set(
                pl.Series(rng.random(count) < 0.1), None
            ),
            "kind": rng.choice(["x", "y", "z"], count),
            "day": numbers // 10,
        }
        if self._texts:
            columns["about"] = [f"{self.WORDS[n % 3]} and so on w{n}" for n in numbers]
        self.nodes.append(pl.DataFrame(columns))
        self.link(np.repeat(numbers, 2))

    def link(self, sources=None):
        """Add edges, mostly within a class. Some repeat, and some are self-loops."""
        rng = self.rng
        sources = rng.choice(self.alive, 10) if sources is None else sources
        drawn = rng.choice(self.alive, (len(sources), 6))
        targets = drawn[np.arange(len(drawn)), (drawn % 3 == sources[:, None] % 3).argmax(axis=1)]
        targets[0] = sources[0]
        frame = pl.DataFrame({"source": self.ids(sources), "target": self.ids(targets)})
        if self._weights:
            frame = frame.with_columns(weight=rng.integers(1, 5, len(frame)))
        self.edges.append(pl.concat([frame, *(each[-1:] for each in self.edges.batches[-1:])]))

    def _set_cell(self, column, value):
        at = self.nodes.some_batch()
        row = pl.int_range(pl.len()) == int(self.rng.integers(len(self.nodes.batches[at])))
        cell = pl.when(row).then(pl.lit(value)).otherwise(column).alias(column)
        self.nodes.change(lambda frame: frame.with_columns(cell), at)

    def relabel(self):
        self._set_cell("label", str(self.rng.choice(["a", "b", "d"])))

    def edit(self):
        self._set_cell(
            *(
                ("about", "quite other words")
                if self._texts
                else ("f0", round(self.rng.normal(), 3))
            )
        )

    def unlink(self):
        self.edges.change(lambda frame: frame[1:], self.edges.some_batch())

    def remove(self):
        gone = self.rng.choice(self.alive)
        self.alive, name = self.alive[self.alive != gone], self._ids.format(gone)
        self.nodes.change(lambda frame: frame.filter(pl.col("id") != name))
        self.edges.change(lambda x: x.filter(pl.col("source") != name, pl.col("target") != name))


def stage_folder(result, name):
    return Path(next(each["path"] for each in result["stages"] if each["name"] == name))
