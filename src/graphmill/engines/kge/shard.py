"""Trains one worker's columns of the tables for an epoch, swapping partitions between disk and memory.

An epoch reads the last checkpoint's folder (a generation), and writes its files to the next one's.

The model is Keci. A row is `components` runs of `copies` numbers, and a worker holds some of the copies.
Each component but the first has a scalar gate, and `algebra[0]` holds those gates. A relation has two rows,
one for each direction. Entity e lies in partition e % partitions, and a slot is the room for one partition
in memory. A window is a run of triples that are shuffled together.
"""

from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from graphmill.engines.kge.buckets import Piece, WindowReader, plan_epoch
from graphmill.engines.kge.inheritance import Inheritance
from graphmill.engines.kge.kernels.batch import Weights
from graphmill.engines.kge.kernels.clifford import algebra_of
from graphmill.engines.kge.plan import SLOT_ROWS, WINDOW, KgeLearning, TableLayout
from graphmill.engines.kge.step import OptimizerStates, Stepper
from graphmill.graph.features import empty_rows
from graphmill.graph.row_file import RowFile
from graphmill.graph.row_writer import write_aligned
from graphmill.runtime.arrays import Array, NodeIds, Rows
from graphmill.runtime.direct_io import round_up
from graphmill.runtime.kernels.jit import kernel, mix, random_key
from graphmill.runtime.threads import ahead, for_each, over_ranges
from graphmill.workers.rank import WorkerRank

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
    """Fill `rows` with uniform numbers that follow from the id (first + row * step), component and copy."""
    copies, unit = rows.shape[1] // components, np.float32(scale * 3**0.5 / 2**31)
    for row in range(start, stop):
        for i in range(components):
            stream = mix(key + np.uint64((first + row * step) * components + i))
            for j in range(copies):
                bits = mix(stream + np.uint64(first_copy) + np.uint64(j))
                rows[row, np.uintp(i * copies + j)] = np.float32(np.int32(bits)) * unit


def _pages_of(rows: Rows, count: int) -> Array:
    """Return the whole pages that hold the first rows."""
    return rows.reshape(-1).view(np.uint8)[: round_up(count * rows.strides[0])]


class Shard:
    """Holds one worker's columns of the relations and of the loaded partitions, and trains them."""

    def __init__(
        self,
        member: WorkerRank,
        buckets: Path,
        layout: TableLayout,
        learning: KgeLearning,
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
        self._states = OptimizerStates(
            empty_rows(rows, state_width),
            empty_rows(relation_rows, state_width),
            np.zeros(layout.components - 1, np.float32),
        )
        all_reduce = member.sum if layout.workers > 1 else None
        parts = self._weights, self._states, layout, learning, all_reduce
        self._stepper: Stepper | GpuStepper
        if member.gpu:
            from graphmill.engines.kge import gpu_step

            self._stepper = gpu_step.GpuStepper(*parts, member.gpu)
        else:
            self._stepper = Stepper(*parts)
        self._slots: dict[int, int] = {}
        """The first row of each partition that is in memory."""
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
        name = partial(layout.file, worker=self._worker, partition=partition or 0)
        return count, {name(kind): rows for kind, rows in kinds.items()}

    def _span(self, partition: int | None) -> slice | None:
        if partition is None:
            return None
        start = self._slots[partition]
        return slice(start, start + self._layout.rows_of(partition))

    def _load(self, partition: int | None, folder: Path | None) -> int:
        """Read from a generation or, without one, initialize. Returns the bytes read."""
        count, files = self._rows(partition)
        if folder:
            for name, rows in files.items():
                RowFile(folder / name).read(buffer=_pages_of(rows, count))
            return sum(count * rows.strides[0] for rows in files.values())
        weights, state = files.values()
        layout, learning = self._layout, self._learning
        ids = (0, 1) if partition is None else (partition, layout.partitions)
        key = random_key(learning.seed, RELATION_STREAM if partition is None else ENTITY_STREAM)
        shape = layout.components, self._copies.start, float(learning.initial_scale)
        over_ranges(initialize, count, weights.shape[1], weights, *ids, *shape, key)
        state[:count] = 0
        if self._inherited:
            self._inherited.fill(layout, self._copies, partition, weights[:count], state[:count])
        return 0

    def _save(self, partition: int | None, folder: Path, final: bool) -> dict[str, str]:
        """Write a partition or, for None, the relations. Return the checksums if the write is `final`."""
        count, files = self._rows(partition)
        self._stepper.saving(self._span(partition))
        checksums = {
            name: write_aligned(folder / name, _pages_of(rows, count), rows[:count], final)
            for name, rows in files.items()
        }
        return checksums if final else {}

    def _swap_in(
        self,
        wanted: list[int],
        old: Path | None,
        new: Path,
        later: set[int],
        checksums: dict[str, str],
    ) -> int:
        """Load the `wanted` partitions, save those that leave to `new` and `checksums`. Return bytes read.

        Those in `later` come back in this epoch, so their files get no checksum yet.
        """
        layout, read = self._layout, []
        leaving = [part for part in self._slots if part not in wanted]
        # A partition that stayed from the last epoch is written again when its turn comes.
        changed = [part for part in leaving if part in self._changed]
        for_each(lambda part: checksums.update(self._save(part, new, part not in later)), changed)
        self._slots = {part: start for part, start in self._slots.items() if part in wanted}
        starts = {slot * layout.slot_rows for slot in range(len(wanted))}
        free = sorted(starts - set(self._slots.values()))
        arriving = [part for part in wanted if part not in self._slots]
        self._slots |= dict(zip(arriving, free, strict=True))
        folders = {part: new if part in self._changed else old for part in arriving}
        for_each(lambda part: read.append(self._load(part, folders[part])), arriving)
        for part in arriving:
            self._stepper.loaded(self._span(part))
        self._changed |= set(wanted)
        self._weights.slots[:] = [(self._slots[part], layout.rows_of(part)) for part in wanted]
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
            keys = source.generate_state(-(-len(triples) // size), np.uint64)
            yield triples, keys
            done += len(keys)

    def run_epoch(
        self, advance: Callable[[float], None], epoch: int, steps: int, old: Path | None, new: Path
    ) -> tuple[float, dict[str, int], dict[str, str]]:
        """Train the generation in `old`, which has had `steps` updates, and write it to `new`.

        Returns the mean loss, counts, and the files' checksums. `old` is only read. Without it, weights
        start at random, or from the parent version's files. Weights stay in memory between calls.
        If the loss is not finite, it returns at once with empty dicts, and `new` is left incomplete.
        `advance` is told of progress, in shares of the epoch.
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
        self._changed: set[int] = set()  # trained in this epoch, and so read back from `new`
        self._stepper.set_rate(learning.rate(epoch))
        rng = np.random.default_rng((seed, ORDER_STREAM, epoch))
        offsets = self._windows.offsets
        plan = plan_epoch(offsets, layout.partitions, learning.resident_partitions, rng)
        total, checksums = int(offsets[-1]), dict[str, str]()
        loss, done, read = 0.0, 0, 0
        for turn, (resident, windows) in enumerate(plan):
            later = {part for coming, _ in plan[turn:] for part in coming}
            read += self._swap_in(resident, old, new, later, checksums)
            with closing(ahead(self._read(windows, epoch, done))) as coming:
                for triples, keys in coming:
                    loss += self._stepper.run(
                        triples, keys, steps + done, lambda n: advance(n / total)
                    )
                    done += len(keys)
                    if not np.isfinite(loss):
                        return loss, {}, {}
        for_each(lambda part: checksums.update(self._save(part, new, True)), [None, *self._slots])
        np.save(new / gates, np.array([self._weights.algebra[0], self._states.gates]))
        queries_per_triple = 1 if learning.loss == "bce" else 2
        return loss / total / queries_per_triple, {"steps": done, "bytes_read": read}, checksums
