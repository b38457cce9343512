"""Delivers a model's results to where they are wanted, and notes in the ledger those that can come true."""

import time
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import xxhash

from graphmill.prediction.answers import Answers, AnswerSample
from graphmill.runtime.arrays import Array
from graphmill.runtime.memory import BudgetError
from graphmill.runtime.progress import keeping_notes, note
from graphmill.store.keys import key_of
from graphmill.store.ledger import Entry, Ledger, Promise
from graphmill.store.registry import reference
from graphmill.store.store import Store
from graphmill.store.version_facts import Version
from graphmill.tables.writing.bucket_outputs import delivering
from graphmill.tables.writing.result_file import Columns, write_results
from graphmill.tables.writing.sql_outputs import write_table

if TYPE_CHECKING:
    import polars as pl

QUANTILES = np.linspace(0.025, 0.975, 20)


def deliver(
    store: Store,
    out: Path,
    table: str | None,
    chunks: Iterable[Columns],
    model: str,
    made_from: list[str],
) -> int:
    """Write a file, an object or a `table` of a database, whole or not at all. Return its rows."""
    if table is not None:
        return write_table(store, out, table, chunks)
    with delivering(store, out, made_from) as file:
        return write_results(file, chunks, model)


def as_frame(chunks: Iterable[Columns]) -> "pl.DataFrame":
    import polars as pl
    import pyarrow as pa

    return pl.DataFrame(pa.concat_tables(map(pa.table, chunks)))


def _profile(values: Array) -> list[float]:
    filled = values[np.isfinite(values)]
    quantiles = np.quantile(filled, QUANTILES, method="lower").tolist() if len(filled) else []
    return [float(f"{each:.6g}") for each in (1 - len(filled) / len(values), *quantiles)]


def _entry_of(version: Version, sample: AnswerSample) -> Entry:
    now, metrics = datetime.now(UTC), version.facts["metrics"]
    moment, shown = sample.moment or (time.time_ns() // 10**6, f"{now:%Y-%m-%d %H:%M:%S}")
    digests = {x: xxhash.xxh3_128_hexdigest(y.tobytes()) for x, y in sample.arrays.items()}
    promised: Promise | None = None
    if sample.promised_on:
        promised = {
            "valid": metrics["valid"],
            "test": metrics["test"],
            "examples": sample.promised_on,
        }
    return {
        "key": key_of(version.key, digests, sample.moment),
        "model": reference(version),
        "written": now.isoformat(timespec="seconds"),
        "moment": moment,
        "time": shown,
        "question": sample.question,
        "metric": sample.metric,
        "promised": promised,
        "scoring": sample.scoring,
        "profiles": {name: _profile(each) for name, each in sample.values.items()},
        "is_open": True,
    }


def record(store: Store, version: Version, rows: Iterable[Any]) -> None:
    """Keep a sample of the rows that were delivered, if the version is this store's and that is writable."""
    name = version.facts["name"]
    is_ours = version.path.resolve().parent == store.model_folder(name).resolve()
    if isinstance(rows, Answers) and is_ours and store.is_writable:
        try:
            with keeping_notes():
                sample = rows.sample()
        except BudgetError as error:
            return note(f"These predictions are not kept for `graphmill monitor`. {error}")
        if sample:
            Ledger(store, name).add(_entry_of(version, sample), sample.arrays)
    return None
