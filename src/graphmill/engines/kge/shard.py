"""One worker's columns of the tables: training them for an epoch, from one generation to the next."""

from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from graphmill.engines.kge.buckets import Piece, WindowReader, plan_epoch
from graphmill.engines.kge.inheritance import Inheritance
from graphmill.engines.kge.kernels.batch import Weights
from graphmill.engines.kge.kernels.clifford import algebra_of
from graphmill.engines.kge.plan import SLOT_ROWS, WINDOW, Layout, Learning
from graphmill.engines.kge.step import States, Stepper
from graphmill.graph.features import empty_rows
from graphmill.graph.row_file import RowFile
from graphmill.graph.row_writer import write_aligned
from graphmill.runtime.arrays import Array, NodeIds, Rows
from graphmill.runtime.direct_io import round_up
from graphmill.runtime.kernels.jit import kernel, mix, random_key
from graphmill.runtime.threads import ahead, for_each, over_ranges
from graphmill.training.workers.member import Member

if TYPE_CHECKING:
    from graphmill.engines.kge.gpu_step import GpuStepper

ENTITY_STREAM, RELATION_STREAM, ORDER_STREAM, WINDOW_STREAM, BATCH_STREAM = range(5)


@kernel
def initialize(
    start: int,
    stop: int,
    rows: Rows,
    first: int,
    step: int,
    components: int,
    first_copy: int,
    scale: float,
    key: np.uint64,
) -> None:
    """Draw uniform numbers that depend only on the id (first + row * step), component and copy."""
    copies, unit = rows.shape[1] // components, np.float32(scale * 3**0.5 / 2**31)
    for row in range(start, stop):
        for i in range(components):
            stream = mix(key + np.uint64((first + row * step) * components + i)) + np.uint64(
                first_copy
            )
            for j in range(copies):
                rows[row, np.uintp(i * copies + j)] = (
                    np.float32(np.int32(mix(stream + np.uint64(j)))) * unit
                )


def _bytes_of(rows: Rows, count: int) -> Array:
    """Return the whole pages that hold the first rows."""
    return rows.reshape(-1).view(np.uint8)[: round_up(count * rows.strides[0])]


class Shard:
    def __init__(
        self,
        member: Member,
        buckets: Path,
        layout: Layout,
        learning: Learning,
        inherited: Inheritance | None = None,
    ) -> None:
        self._inherited = inherited
        self._worker, self._layout, self._learning = member.rank, layout, learning
        self._windows, self._copies = WindowReader(buckets), layout.copies_of(member.rank)
        width = layout.components * len(self._copies)
        state_width = 2 * width if learning.optimizer == "adam" else 1
        rows = learning.resident_partitions * layout.slot_rows
        relation_rows = -(-2 * layout.relations // SLOT_ROWS) * SLOT_ROWS
        # Compiling for one shape takes seconds, which only narrow rows and many triples repay.
        specialized = width <= 128 and self._windows.offsets[-1] >= WINDOW
        self._weights = Weights(
            empty_rows(rows, width),
            empty_rows(relation_rows, width),
            algebra_of(np.ones(layout.components - 1), layout.p),
            self._copies.start,
            np.zeros((learning.resident_partitions, 2), np.int64),
            ((0,) * layout.components, (0,) * len(self._copies)) if specialized else ((), ()),
        )
        self._states = States(
            empty_rows(rows, state_width),
            empty_rows(relation_rows, state_width),
            np.zeros(layout.components - 1, np.float32),
        )
        summed = member.sum if layout.workers > 1 else None
        parts = self._weights, self._states, layout, learning, summed
        self._stepper: Stepper | GpuStepper
        if member.gpu:
            from graphmill.engines.kge import gpu_step

            self._stepper = gpu_step.GpuStepper(*parts, member.gpu)
        else:
            self._stepper = Stepper(*parts)
        self._slots: dict[int, int] = {}
        """This maps each partition in memory to its first row."""
        self._started = False

    def _rows(self, partition: int | None) -> tuple[int, dict[str, Rows]]:
        """Return a partition's row count, or else the relations', and their weights and state by file."""
        layout, weights, states = self._layout, self._weights, self._states
        if partition is None:
            count = 2 * layout.relations
            kinds = {"relations": weights.relations, "relation-state": states.relations}
        else:
            start, count = self._slots[partition], layout.rows_of(partition)
            kinds = {"entities": weights.entities[start:], "entity-state": states.entities[start:]}
        return count, {
            layout.file(kind, self._worker, partition or 0): rows for kind, rows in kinds.items()
        }

    def _span(self, partition: int | None) -> slice | None:
        if partition is None:
            return None
        return slice(
            self._slots[partition], self._slots[partition] + self._layout.rows_of(partition)
        )

    def _load(self, partition: int | None, folder: Path | None) -> int:
        """Read from a generation or, without one, initialize. Returns the bytes read."""
        count, files = self._rows(partition)
        if folder:
            for name, rows in files.items():
                RowFile(folder / name).read(buffer=_bytes_of(rows, count))
            return sum(count * rows.strides[0] for rows in files.values())
        (weights, state), layout, learning = files.values(), self._layout, self._learning
        ids = (0, 1) if partition is None else (partition, layout.partitions)
        key = random_key(learning.seed, RELATION_STREAM if partition is None else ENTITY_STREAM)
        shape = layout.components, self._copies.start, float(learning.initial_scale)
        over_ranges(initialize, count, weights.shape[1], weights, *ids, *shape, key)
        state[:count] = 0
        if self._inherited:
            self._inherited.fill(layout, self._copies, partition, weights[:count], state[:count])
        return 0

    def _save(self, partition: int | None, folder: Path, final: bool) -> dict[str, str]:
        """Write a partition. Return the checksums if this is the last write of the epoch."""
        count, files = self._rows(partition)
        self._stepper.saving(self._span(partition))
        sums = {
            name: write_aligned(folder / name, _bytes_of(rows, count), rows[:count], final)
            for name, rows in files.items()
        }
        return sums if final else {}

    def _bring_in(
        self, members: list[int], old: Path | None, new: Path, later: set[int], sums: dict[str, str]
    ) -> int:
        """Swap partitions so that `members` are in memory. Returns the bytes read."""
        layout, read = self._layout, []
        leaving = [each for each in self._slots if each not in members]
        # A partition that stayed from the last epoch is written again when its turn comes.
        changed = [each for each in leaving if each in self._changed]
        for_each(lambda each: sums.update(self._save(each, new, each not in later)), changed)
        self._slots = {each: start for each, start in self._slots.items() if each in members}
        free = sorted(
            {slot * layout.slot_rows for slot in range(len(members))} - set(self._slots.values())
        )
        coming = [each for each in members if each not in self._slots]
        self._slots |= dict(zip(coming, free, strict=True))
        for_each(
            lambda each: read.append(self._load(each, new if each in self._changed else old)),
            coming,
        )
        for each in coming:
            self._stepper.loaded(self._span(each))
        self._changed |= set(members)
        self._weights.slots[:] = [(self._slots[each], layout.rows_of(each)) for each in members]
        return sum(read)

    def _read(
        self, windows: list[list[Piece]], epoch: int, done: int
    ) -> Iterator[tuple[NodeIds, Array]]:
        """Yield each window's triples, and a key for each of its batches."""
        seed, size = self._learning.seed, self._learning.batch_size
        for pieces in windows:
            key = random_key(seed, WINDOW_STREAM, epoch, done)
            triples = self._windows.read(pieces, self._slots, key)
            source = np.random.SeedSequence([seed, BATCH_STREAM, epoch, done])
            yield triples, (keys := source.generate_state(-(-len(triples) // size), np.uint64))
            done += len(keys)

    def run_epoch(
        self, advance: Callable[[float], None], epoch: int, steps: int, old: Path | None, new: Path
    ) -> tuple[float, dict[str, int], dict[str, str]]:
        """Train the generation in `old`, which has had `steps` updates, and write it to `new`.

        Returns the mean loss, counts, and the files' checksums.
        """
        layout, learning, seed = self._layout, self._learning, self._learning.seed
        gates = layout.file("gates", self._worker)
        if not self._started:
            self._started = True
            self._load(None, old)
            if old:
                self._weights.algebra[0], self._states.gates[:] = np.load(old / gates)
            elif self._inherited and learning.learn_gates:
                self._weights.algebra[0] = np.load(self._inherited.parent / "gates.npy")[0]
            self._stepper.loaded(None)
        self._changed: set[int] = set()
        self._stepper.set_rate(learning.rate(epoch))
        rng = np.random.default_rng((seed, ORDER_STREAM, epoch))
        plan = plan_epoch(
            self._windows.offsets, layout.partitions, learning.resident_partitions, rng
        )
        loss, done, read, total, sums = 0.0, 0, 0, int(self._windows.offsets[-1]), dict[str, str]()
        for turn, (members, windows) in enumerate(plan):
            later = {each for coming, _ in plan[turn:] for each in coming}
            read += self._bring_in(members, old, new, later, sums)
            with closing(ahead(self._read(windows, epoch, done))) as coming:
                for triples, keys in coming:
                    loss += self._stepper.run(
                        triples, keys, steps + done, lambda n: advance(n / total)
                    )
                    done += len(keys)
                    if not np.isfinite(loss):
                        return loss, {}, {}
        for_each(lambda each: sums.update(self._save(each, new, True)), [None, *self._slots])
        np.save(new / gates, np.array([self._weights.algebra[0], self._states.gates]))
        return (
            loss / total / (1 if learning.loss == "bce" else 2),
            {"steps": done, "bytes_read": read},
            sums,
        )
