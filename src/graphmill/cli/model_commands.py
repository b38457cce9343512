"""The commands that use a trained model. None needs Prefect."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from graphmill.cli.flags import Json, Name, ReadFlags, ResourceFlags, Switch, config_of
from graphmill.cli.output import print_answers, print_json, progress_bars, say
from graphmill.prediction.model import Model, load_model
from graphmill.runtime.addresses import shown
from graphmill.runtime.errors import InputError
from graphmill.runtime.memory import watch_memory
from graphmill.runtime.progress import collecting_notes
from graphmill.runtime.resources import Resources

_ALL_KNOWN = (
    "--exclude-known also leaves out the validation and test answers. To score the results against "
    "those, pass --known train."
)


def open_model(model: str, resources: Resources | None, network: str | None = None) -> Model:
    limits = resources or Resources()
    return load_model(model, limits.store, network=network, remote=limits.remote)


def _write(
    model: str,
    resources: Resources | None,
    out: Path,
    json: bool,
    write: Callable[[Model], int],
    network: str | None = None,
) -> None:
    with progress_bars(), collecting_notes() as notes, watch_memory() as peak:
        opened = open_model(model, resources, network)
        rows = write(opened)
    result: dict[str, Any] = {
        "model": f"{opened.name}@{opened.version}",
        "out": shown(out),
        "rows": rows,
    }
    if json:
        print_json(result | {"notes": notes, "peak_memory_bytes": peak.sample()})
    else:
        say(f"Wrote {rows:,} rows from {result['model']} to {shown(out)}.")


def predict(
    model: str,
    /,
    *,
    out: Path,
    data: str | None = None,
    ids: Path | None = None,
    pairs: Path | None = None,
    skip_unknown: Switch = False,
    probabilities: Switch = False,
    accept_changes: Switch = False,
    network: str | None = None,
    read: ReadFlags = None,
    resources: ResourceFlags = None,
    json: Json = False,
) -> None:
    """Write each node's or entity's id, prediction and confidence, or the scores of given links.

    Args:
        model: A name (its promoted version), name@3, or a model's folder.
        out: A .parquet or .csv file.
        data: A newer graph or database to score. Default: the model's stored data.
        ids: A table of the ids to score or, for a database, of its key and perhaps time. Default: all, now.
        pairs: A table of links to score: source, target and perhaps time, or a knowledge graph's triples.
        skip_unknown: Pass over the rows of --pairs that have a name which the model does not have.
        probabilities: Add a column for each class.
        accept_changes: Score the data even though it looks broken.
        network: The class of a model of your own network, as package.module:Class.
    """
    options: dict[str, Any] = {"data": data, "read": config_of(read), "resources": resources}
    options |= {"pairs": pairs, "skip_unknown": skip_unknown, "accept_changes": accept_changes}
    _write(
        model,
        resources,
        out,
        json,
        lambda each: each.predict(out, ids=ids, probabilities=probabilities, **options),
        network,
    )


def recommend(
    model: str,
    /,
    *,
    out: Path,
    data: str | None = None,
    ids: Path | None = None,
    top: int = 10,
    candidates: Path | None = None,
    exclude_known: bool | None = None,
    accept_changes: Switch = False,
    encoding: str | None = None,
    separator: str | None = None,
    resources: ResourceFlags = None,
    json: Json = False,
) -> None:
    """Write each user's best items, as id, rank, item and score.

    Args:
        model: A name (its promoted version), name@3, or a model's folder.
        out: A .parquet or .csv file.
        data: Newer pairs, in the form that training read. Default: the model's stored data.
        ids: A file of users, one on each line. Default: all.
        top: Items for each user.
        candidates: A file of items, one on each line. Only these are recommended.
        exclude_known: Whether to leave out the items that a user already has. Default: as in training.
        accept_changes: Use the data even though it looks broken.
        encoding: Of the files of ids, such as cp1252 or utf-16. Default: UTF-8.
        separator: The text between their cells. Default: found from the files.
    """
    options: dict[str, Any] = {
        "ids": ids,
        "top": top,
        "candidates": candidates,
        "encoding": encoding,
        "separator": separator,
        "data": data,
        "accept_changes": accept_changes,
    }
    options |= {"exclude_known": exclude_known, "resources": resources}
    _write(model, resources, out, json, lambda each: each.recommend(out, **options))


def similar(
    model: str,
    /,
    *,
    id: Annotated[str, Parameter(allow_leading_hyphen=True)],
    top: int = 10,
    kind: Name = None,
    network: str | None = None,
    resources: ResourceFlags = None,
    json: Json = False,
) -> None:
    """Find the nodes, entities or items whose embeddings are most like one's.

    Args:
        model: A name (its promoted version), name@3, or a model's folder.
        id: The node, entity or item.
        top: How many to find.
        kind: With separate ids, user or item. In a knowledge graph, the only kind of entity to find.
        network: The class of a model of your own network, as package.module:Class.
    """
    opened = open_model(model, resources, network)
    with progress_bars(), collecting_notes() as notes:
        results = opened.similar(id, top=top, kind=kind, resources=resources)
    (print_json if json else print_answers)({"results": results, "notes": notes})


def export(
    model: str,
    /,
    *,
    out: Path,
    data: str | None = None,
    relations: Path | None = None,
    accept_changes: Switch = False,
    network: str | None = None,
    read: ReadFlags = None,
    resources: ResourceFlags = None,
    json: Json = False,
) -> None:
    """Write each node's or entity's id and embedding.

    Args:
        model: A name (its promoted version), name@3, or a model's folder.
        out: A .parquet or .csv file.
        data: Newer data to embed. Default: the model's stored data.
        relations: A second file, for a knowledge graph's relations.
        accept_changes: Embed the data even though it looks broken.
        network: The class of a model of your own network, as package.module:Class.
    """
    _write(
        model,
        resources,
        out,
        json,
        lambda each: each.export(
            out,
            data=data,
            read=config_of(read),
            relations=relations,
            accept_changes=accept_changes,
            resources=resources,
        ),
        network,
    )


def query(
    model: str,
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
    skip_unknown: Switch = False,
    resources: ResourceFlags = None,
    json: Json = False,
) -> None:
    """Find the likeliest tails or heads in a knowledge graph.

    Args:
        model: A name (its promoted version), name@3, or a model's folder.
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
    options: dict[str, Any] = {
        "relation": relation,
        "top": top,
        "kind": kind,
        "exclude_known": exclude_known,
        "known": known,
        "candidates": candidates,
        "skip_unknown": skip_unknown,
        "resources": resources,
    }
    if queries is None and out is None:
        opened = open_model(model, resources)
        with progress_bars():
            results = opened.query(subject=subject, object=object, **options)
        (print_json if json else print_answers)({"results": results})
    elif queries and out and subject is None and object is None:
        if exclude_known and known is None:
            print(_ALL_KNOWN, file=sys.stderr)
        _write(model, resources, out, json, lambda each: each.query_file(queries, out, **options))
    else:
        raise InputError("--queries and --out go together, and without --subject or --object.")
