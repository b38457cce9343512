"""Writes the summaries of each example's history for the trees, and finds columns that leak the label."""

import numpy as np

from graphmill.engines.relational.facts import SummaryFacts
from graphmill.engines.relational.feed import Feed, examples_in
from graphmill.engines.relational.plan import (
    VALID_EXAMPLES,
    Memory,
    RelationalProblem,
    tree_examples,
)
from graphmill.graph.row_writer import write_rows
from graphmill.objectives.giveaway import LeakDetector
from graphmill.objectives.label_files import Labels, save_labels
from graphmill.runtime.arrays import Rows
from graphmill.runtime.progress import Bar
from graphmill.sampling.temporal.facts import Span, width_of, with_columns
from graphmill.store.artifacts import Draft


def find_leaks(spans: list[Span], rows: Rows, labels: Labels, is_amount: bool) -> list[str]:
    test, leaks = LeakDetector(labels, is_amount), []
    rows = rows[test.places]
    for span, places in with_columns(spans):
        cells = rows[:, places]
        is_category = span.kind == "category"
        columns = [cells @ np.arange(1, span.width + 1)] if is_category else list(cells.T)
        if span.link and span.kind != "vector" and any(map(test.is_given_by, columns)):
            is_column = span.column and not span.column.startswith("(")
            name = f"{span.table}.{span.column}" if is_column else f"The timing of {span.table}"
            leaks.append(name)
    return list(dict.fromkeys(leaks))


def write_summaries(problem: RelationalProblem, memory: Memory, draft: Draft) -> SummaryFacts:
    """Write train and valid samples, with their labels, to `draft`. Leaks are reported, not removed."""
    feed = Feed(problem.snapshot, problem.view, memory, branches=False)
    most = tree_examples(problem.view)
    spans = feed.sampler.blocks[0].spans
    width, splits = width_of(spans), {"train": most, "valid": min(most // 4, VALID_EXAMPLES)}
    examples = {split: examples_in(problem, split, count) for split, count in splits.items()}
    with Bar("summaries", sum(len(each[0]) for each in examples.values())) as bar:
        for split, (rows, times, labels) in examples.items():
            blocks = (x.blocks[0] for x in feed.batches(rows, times, max(16, (1 << 20) // width)))
            write_rows(draft, f"{split}.npy", np.float32, (len(rows), width), bar.counting(blocks))
            save_labels(draft, split, labels)
    del feed
    train, labels = np.load(draft / "train.npy", mmap_mode="r"), examples["train"][2]
    leaks = find_leaks(spans, train, labels, problem.objective.task == "regression")
    return {"width": width, "train": len(train), "leaks": leaks}
