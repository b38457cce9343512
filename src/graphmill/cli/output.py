"""What the commands print. Results go to standard output, and progress to standard error."""

import json
import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, redirect_stdout
from itertools import groupby
from typing import Any

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.progress import (
    BarColumn,
    Progress,
    TaskID,
    TaskProgressColumn,
    TextColumn,
    TimeElapsedColumn,
)
from rich.table import Table
from rich.text import Text

from graphmill.monitoring.findings import drift_rows, realized_row, state_in_words
from graphmill.report.section import shown
from graphmill.report.summary import JobSummary
from graphmill.runtime.memory import format_size
from graphmill.runtime.progress import Listener, listening
from graphmill.store.artifacts import StageRecord
from graphmill.tables.row_counts import describe_count

LOG_SECONDS = 10
_COUNTED = "nodes", "edges", "features", "classes", "entities", "relations", "triples"
_COUNTED_IN_PAIRS = "users", "items", "pairs"


class _Held(Listener):
    """Holds each note back, so that it is not lost among the lines of progress."""

    def __init__(self) -> None:
        self.notes: list[str] = []

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)


class _Bars(_Held):
    def __init__(self, progress: Progress) -> None:
        super().__init__()
        self._progress, self._tasks = progress, dict[str, TaskID]()

    def update(self, name: str, done: float, total: float, detail: str) -> None:
        if name not in self._tasks:
            self._tasks[name] = self._progress.add_task(name, detail="")
        self._progress.update(self._tasks[name], completed=done, total=total, detail=detail)

    def finish(self, name: str, completed: bool) -> None:
        if name in self._tasks:
            if completed:
                self._progress.update(self._tasks[name], completed=1, total=1, refresh=True)
            self._progress.remove_task(self._tasks.pop(name))

    def status(self, text: str) -> None:
        self._progress.console.print(text, markup=False, highlight=False, emoji=False)


class PrintedNotes(Listener):
    def note(self, text: str) -> None:
        print(text, file=sys.stderr, flush=True)


class _Lines(_Held):
    """Prints progress for a log file: a line now and then, and none for work that ends quickly."""

    def __init__(self) -> None:
        super().__init__()
        self._last, self._shown = time.monotonic(), set[str]()

    def status(self, text: str) -> None:
        print(text, file=sys.stderr, flush=True)

    def update(self, name: str, done: float, total: float, detail: str) -> None:
        if done and time.monotonic() - self._last > LOG_SECONDS:
            self._last = time.monotonic()
            self.status(f"{name}: {min(0.99, done / max(total, 1)):.0%} {detail}".rstrip())
            self._shown.add(name)

    def finish(self, name: str, completed: bool) -> None:
        if completed and name in self._shown:
            self.status(f"{name}: 100%")
        self._shown.discard(name)


@contextmanager
def progress_bars() -> Iterator[list[str]]:
    """Show progress, and then the notes that the caller has not taken out of the yielded list.

    What Ray or a user's network prints meanwhile is kept out of standard output.
    """
    name = TextColumn("{task.description}", markup=False)
    detail = TextColumn("{task.fields[detail]}", markup=False)
    columns = name, BarColumn(), TaskProgressColumn(), TimeElapsedColumn(), detail
    bars = Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=4)
    is_terminal = sys.stderr.isatty()
    listener = _Bars(bars) if is_terminal else _Lines()
    try:
        with (
            bars if is_terminal else nullcontext(),
            listening(listener),
            redirect_stdout(sys.stderr),
        ):
            yield listener.notes
    finally:
        for text in listener.notes:
            print(text, file=sys.stderr, flush=True)


def say(text: str) -> None:
    print(text, flush=True)


def print_json(result: Mapping[str, Any]) -> None:
    say(json.dumps(result))


def _describe(dataset: Mapping[str, Any]) -> str:
    counted = _COUNTED + _COUNTED_IN_PAIRS
    counts = [f"{dataset[name]:,} {name}" for name in counted if name in dataset]
    if tables := dataset.get("tables"):
        links = sum(dataset["links"].values())
        counts = [f"{len(tables):,} tables", f"{sum(tables.values()):,} rows", f"{links:,} links"]
    sizes = ", ".join(counts)
    splits = "train", "valid", "test"
    split = " / ".join(f"{dataset[name]:,}" for name in splits if name in dataset)
    return f"{sizes}; train / validation / test: {split}" if split else sizes


def print_dataset(result: dict[str, Any]) -> None:
    say(_describe(result["dataset"]))
    if columns := result.get("columns"):
        print_table(list(columns[0]), (row.values() for row in columns))
    if "self_loops" in result:
        repeated, loops = result["repeated_edges"], result["self_loops"]
        say(f"{repeated:,} repeated edges merged, {loops:,} self-loops kept")
    for text in dict.fromkeys([*map(describe_count, result["rows"]), *result["notes"]]):
        say(text)


def _printable(text: str) -> str:
    return text if text.isprintable() else repr(text)


def print_table(header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    table = Table(*header, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(_printable(str(cell))) for cell in row))
    Console(width=None if sys.stdout.isatty() else 1000).print(table)


def _print_stages(stages: list[StageRecord]) -> None:
    table = Table("stage", box=None, pad_edge=False)
    table.add_column("seconds", justify="right")
    table.add_column()
    for name, runs in groupby(stages, lambda stage: stage["name"]):
        seconds, cached = zip(*((each["seconds"], each["cached"]) for each in runs), strict=True)
        state = "cached" if all(cached) else f"{sum(cached)} cached" if any(cached) else ""
        label = f"{name} x {len(cached)}" if len(cached) > 1 else name
        table.add_row(label, f"{sum(seconds):.2f}", state)
    Console().print(table)


def print_lines(lines: dict[str, str]) -> None:
    say("\n" + "\n".join(f"{name:<12} {text}" for name, text in lines.items()))


def print_job(summary: JobSummary, lines: dict[str, str], notes: Iterable[str] = ()) -> None:
    """Print a job's summary. It ends with the notes that none of its lines has said."""
    say(_describe(summary["dataset"]) + "\n")
    _print_stages(summary["stages"])
    print_lines(lines)
    for text in notes:
        if not any(text in line for line in lines.values()):
            say(f"{'note':<12} {text}")


def print_answers(result: dict[str, Any]) -> None:
    """Print each answer's score and id, and any name and kind, in columns."""
    rows = [
        [_printable(each[key] or "") for key in ("id", "name", "kind") if key in each]
        for each in result["results"]
    ]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    for each, row in zip(result["results"], rows, strict=True):
        cells = "  ".join(map(set_cell_size, row, widths))
        say(f"{each['score']:10.4f}  {cells.rstrip(' ')}")


_CAUSE_FORMATS = {"own_share": ".0%", "value": ".4g"}


def _print_causes(title: str, causes: list[dict[str, Any]]) -> None:
    optional = "value", "table", "hops", "time", "own_share"
    keys = [key for key in optional if any(key in cause for cause in causes)]
    rows = (
        [cause.get("name", cause.get("id")), f"{cause['weight']:.3g}", cause["direction"]]
        + [
            "" if cause.get(key) is None else format(cause[key], _CAUSE_FORMATS.get(key, ""))
            for key in keys
        ]
        for cause in causes
    )
    say("")
    print_table([title, "weight", "direction", *(key.replace("_", " ") for key in keys)], rows)


def print_explanation(result: dict[str, Any]) -> None:
    when = "" if result.get("time") is None else f" at {result['time']}"
    when += f", in period {result['period']}" if "period" in result else ""
    is_amount = "confidence" not in result and isinstance(result.get("prediction"), float)
    answer = f"{result['prediction']:.4g}" if is_amount else repr(result.get("prediction"))
    if "confidence" in result:
        answer += f", with a confidence of {result['confidence']:.1%}"
    tag = f" The weights are those of the tag {result['tag']!r}." if "tag" in result else ""
    say(f"For {result['id']!r}{when}, {result['model']} predicts {answer}.{tag}")
    for title, key in {
        "column": "features",
        "summary": "summaries",
        "neighbor": "neighbors",
    }.items():
        if causes := result.get(key):
            _print_causes(title, causes)


def print_pack(packed: dict[str, Any]) -> None:
    holds = packed["holds"]
    say(f"Packed {packed['model']} into {packed['out']} ({format_size(packed['bytes'])}).")
    say(
        f"It holds the data that it scores, with its ids: {_describe(holds).partition(';')[0]}, from "
        f"{', '.join(holds['files'])}. Share it only with those who may see that data."
    )


def print_findings(found: Any) -> None:
    drift = drift_rows(found["drift"]) if found["drift"] else []
    for rows in filter(None, ([*map(realized_row, found["realized"])], drift)):
        print_table(list(rows[0]), (map(shown, row.values()) for row in rows))
        say("")
    if drift:
        say(
            "The drift is that of the predictions of {time}, since {since}.".format(
                **found["drift"]
            )
        )
    say("\n".join([*state_in_words(found), f"The model's page is {found['page_path']}."]))
