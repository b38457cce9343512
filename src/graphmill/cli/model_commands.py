"""The commands that use a trained model. None needs Prefect.

Each passes its flags (`locals()`) to a method of `Model`, which writes any `--out` and may add to the store.
"""

import sys
from collections.abc import Callable
from inspect import signature
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from graphmill.cli.flags import (
    Json,
    ModelArgument,
    Name,
    NetworkFlag,
    ReadFlags,
    ResourceFlags,
    Switch,
    TableFlag,
    config_of,
)
from graphmill.cli.output import (
    print_answers,
    print_explanation,
    print_findings,
    print_json,
    print_pack,
    progress_bars,
    say,
)
from graphmill.monitoring import monitor as monitoring
from graphmill.prediction.model import Model, load_model
from graphmill.runtime.addresses import shown, without_password
from graphmill.runtime.errors import InputError
from graphmill.runtime.memory import watch_memory
from graphmill.runtime.progress import collecting_notes
from graphmill.runtime.resources import Resources

_ALL_KNOWN = (
    "--exclude-known also leaves out the validation and test answers. To score the results against "
    "those, pass --known train."
)


def _open(flags: dict[str, Any]) -> Model:
    limits = flags["resources"] or Resources()
    network = flags.get("network")
    return load_model(flags["model"], limits.store, network=network, remote=limits.remote)


def _call(method: Callable[..., Any], flags: dict[str, Any]) -> Any:
    """Call a method of `Model`. Each of its parameters gets the flag of the same name."""
    return method(**{name: config_of(flags[name]) for name in signature(method).parameters})


def _write(method: str, flags: dict[str, Any]) -> None:
    """Call a method that writes the file `--out`, and report what it wrote."""
    with progress_bars(), collecting_notes() as notes, watch_memory() as peak:
        opened = _open(flags)
        rows = _call(getattr(opened, method), flags)
    model, out = f"{opened.name}@{opened.version}", shown(without_password(flags["out"]))
    if flags["json"]:
        written = {"model": model, "out": out, "rows": rows}
        print_json(written | {"notes": notes, "peak_memory_bytes": peak.sample()})
    else:
        table = "" if flags["table"] is None else f"the table {flags['table']} of "
        say(f"Wrote {rows:,} rows from {model} to {table}{out}.")


def predict(
    model: ModelArgument,
    /,
    *,
    out: Path,
    table: TableFlag = None,
    data: str | None = None,
    ids: Path | None = None,
    pairs: Path | None = None,
    skip_unknown: Switch = False,
    probabilities: Switch = False,
    interval: float | None = None,
    reasons: int | None = None,
    accept_changes: Switch = False,
    workers: int = 1,
    ray: str | None = None,
    network: NetworkFlag = None,
    read: ReadFlags = None,
    resources: ResourceFlags = None,
    json: Json = False,
) -> None:
    """Write each node's or entity's id, prediction and confidence, or the scores of given links.

    Args:
        out: A .parquet or .csv file. With --table, a PostgreSQL address or a SQLite file.
        data: A newer graph or database to score. Default: the model's stored data.
        ids: A table of the ids to score or, for a database, of its key and perhaps time. Default: all, now.
        pairs: A table of links to score: source, target and perhaps time, or a knowledge graph's triples.
        skip_unknown: Pass over the rows of --pairs that have a name which the model does not have.
        probabilities: Add a column for each class.
        interval: For amounts, add lower and upper: a range that holds this share of them, such as 0.8.
        reasons: Add a column `reasons`, with up to this many of the inputs that weigh most in each.
        accept_changes: Score the data even though it looks broken.
        workers: Processes that each take ranges of the rows. One uses all cores.
        ray: Run the workers on the Ray cluster at HOST:PORT, or auto.
    """
    _write("predict", locals())


def recommend(
    model: ModelArgument,
    /,
    *,
    out: Path,
    table: TableFlag = None,
    data: str | None = None,
    ids: Path | None = None,
    top: int = 10,
    candidates: Path | None = None,
    exclude_known: bool | None = None,
    where: str | None = None,
    max_per: str | None = None,
    reasons: int | None = None,
    accept_changes: Switch = False,
    workers: int = 1,
    ray: str | None = None,
    encoding: str | None = None,
    separator: str | None = None,
    resources: ResourceFlags = None,
    json: Json = False,
) -> None:
    """Write each user's best items, as id, rank, item and score.

    Args:
        out: A .parquet or .csv file. With --table, a PostgreSQL address or a SQLite file.
        data: Newer pairs, in the form that training read. Default: the model's stored data.
        ids: A file of users, one on each line. Default: all.
        top: Items for each user.
        candidates: A file of items, one on each line. Only these are recommended.
        exclude_known: Whether to leave out the items that a user already has. Default: as in training.
        where: A condition in SQL on the items' columns, such as "price < 20". Only those that meet it.
        max_per: The most items in a list that may share a column's value, such as brand=2.
        reasons: Add a column `reasons`, with up to this many of the user's items that led to each.
        accept_changes: Use the data even though it looks broken.
        workers: Processes that each take ranges of the rows. One uses all cores.
        ray: Run the workers on the Ray cluster at HOST:PORT, or auto.
        encoding: Of the files of ids, such as cp1252 or utf-16. Default: UTF-8.
        separator: The text between their cells. Default: found from the files.
    """
    _write("recommend", locals())


def similar(
    model: ModelArgument,
    /,
    *,
    id: Annotated[str, Parameter(allow_leading_hyphen=True)],
    top: int = 10,
    kind: Name = None,
    network: NetworkFlag = None,
    resources: ResourceFlags = None,
    json: Json = False,
) -> None:
    """Find the nodes, entities or items whose embeddings are most like one's.

    Args:
        id: The node, entity or item.
        top: How many to find.
        kind: With separate ids, user or item. In a knowledge graph, the only kind of entity to find.
    """
    opened = _open(locals())
    with progress_bars(), collecting_notes() as notes:
        results = _call(opened.similar, locals())
    (print_json if json else print_answers)({"results": results, "notes": notes})


def export(
    model: ModelArgument,
    /,
    *,
    out: Path,
    table: TableFlag = None,
    data: str | None = None,
    features: Switch = False,
    relations: Path | None = None,
    accept_changes: Switch = False,
    network: NetworkFlag = None,
    read: ReadFlags = None,
    resources: ResourceFlags = None,
    json: Json = False,
) -> None:
    """Write each node's or entity's id and embedding.

    Args:
        out: A .parquet or .csv file. With --table, a PostgreSQL address or a SQLite file.
        data: Newer data to embed. Default: the model's stored data.
        features: For a database, write each of the trees' features by its name, and no embedding.
        relations: A second file, for a knowledge graph's relations.
        accept_changes: Embed the data even though it looks broken.
    """
    _write("export", locals())


def query(
    model: ModelArgument,
    /,
    *,
    subject: Name = None,
    relation: Name = None,
    object: Name = None,
    top: int = 10,
    kind: Name = None,
    exclude_known: Switch = False,
    known: str | None = None,
    candidates: Path | None = None,
    queries: Path | None = None,
    out: Path | None = None,
    table: TableFlag = None,
    skip_unknown: Switch = False,
    resources: ResourceFlags = None,
    json: Json = False,
) -> None:
    """Find the likeliest tails or heads in a knowledge graph.

    Args:
        subject: Find tails for this entity. Give its id, or a name that no other entity has.
        relation: The relation, if the model has more than one.
        object: Find heads for this entity.
        top: Answers for each query.
        kind: Rank only the entities of this kind, as the table of --entities gave it in training.
        exclude_known: Leave out the answers that the model's data holds already, in any split.
        known: Leave out only the answers of these splits, as in train,valid, to score the rest yourself.
        candidates: A file of names, one on each line. Only these are answers.
        queries: A table with a column of subjects (or of objects), and perhaps one of relations.
        out: A .parquet or .csv file, for the answers to --queries.
        skip_unknown: Pass over names in those files that the model does not have.
    """
    if queries is None and out is None:
        opened = _open(locals())
        with progress_bars():
            results = _call(opened.query, locals())
        (print_json if json else print_answers)({"results": results})
    elif queries and out and subject is None and object is None:
        if exclude_known and known is None:
            print(_ALL_KNOWN, file=sys.stderr)
        _write("query_file", locals())
    else:
        raise InputError("--queries and --out go together, and without --subject or --object.")


def explain(
    model: ModelArgument,
    /,
    *,
    id: Name,
    time: str | None = None,
    top: int = 10,
    data: str | None = None,
    accept_changes: Switch = False,
    network: NetworkFlag = None,
    read: ReadFlags = None,
    resources: ResourceFlags = None,
    json: Json = False,
) -> None:
    """Show the columns, and the neighbors or rows, behind one prediction.

    Args:
        id: The node, the key of a database's entity, or the user whose best item is explained.
        time: For a database, the moment of the prediction. Default: now.
        top: Columns and neighbors to show.
        data: A newer graph or database. Default: the model's stored data.
        accept_changes: Score the data even though it looks broken.
    """
    with progress_bars(), collecting_notes() as notes:
        opened = _open(locals())
        found = _call(opened.explain, locals())
    result = {"model": f"{opened.name}@{opened.version}", **found, "notes": notes}
    (print_json if json else print_explanation)(result)


def pack(
    model: ModelArgument,
    /,
    *,
    out: Path,
    accept_changes: Switch = False,
    network: NetworkFlag = None,
    resources: ResourceFlags = None,
    json: Json = False,
) -> None:
    """Write one file that answers in batch and live, with neither the store nor the data's files.

    Args:
        out: A .zip file. Every command takes it as MODEL.
        accept_changes: Pack the data even though it looks broken.
    """
    with progress_bars():
        packed = _call(_open(locals()).pack, locals())
    (print_json if json else print_pack)(packed)


def monitor(
    model: str,
    /,
    *,
    data: str | None = None,
    accept_changes: Switch = False,
    read: ReadFlags = None,
    resources: ResourceFlags = None,
    json: Json = False,
) -> None:
    """Show whether a model's predictions came true, and how its inputs and scores have drifted.

    Args:
        model: The model's name.
        data: Newer data to score the waiting predictions by. Each run of the model's job does that too.
        accept_changes: Use the data even though it looks broken.
    """
    with progress_bars(), collecting_notes() as notes:
        found = _call(monitoring.monitor, locals())
    (print_json if json else print_findings)(found | {"notes": notes})
