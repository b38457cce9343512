"""A trained model, as users hold it."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from graphmill.blending.facts import TREES, kept_members
from graphmill.blending.plan import TREE_BYTES
from graphmill.engines.gnn.user_code import NetworkCode, import_network, naming
from graphmill.ingest.database.source import DatabaseSource, locate_database, spelling_in
from graphmill.ingest.fetching.local import as_local, fetching, local, with_local_files
from graphmill.ingest.source import NodeSource, ReadOptions, locate
from graphmill.ingest.sources.in_memory import ANY_TABLES, PAIRS, is_in_memory
from graphmill.ingest.sources.text_encoder import ENCODER_BYTES, uses_sentences
from graphmill.model_facts import (
    as_kge,
    as_node_model,
    as_relational,
    is_kge,
    is_link_model,
    is_node_model,
    is_relational,
    predicts_labels,
)
from graphmill.prediction.bucket_outputs import delivering
from graphmill.prediction.database_outputs import OpenDatabase, open_database, options_of
from graphmill.prediction.destination import TABLES, destination
from graphmill.runtime.devices import Gpus, find_gpus, on_best_device
from graphmill.runtime.engines import engine_named
from graphmill.runtime.errors import InputError
from graphmill.runtime.memory import GPU_BYTES, READERS_BYTES, Budget, torch_bytes
from graphmill.runtime.resources import Resources, budget_of
from graphmill.store.inputs import parts_of
from graphmill.store.marker import is_working_store
from graphmill.store.registry import find_newest, reference
from graphmill.store.store import Store
from graphmill.store.version_facts import Version

if TYPE_CHECKING:
    from graphmill.prediction.links import Links
    from graphmill.prediction.live.model import LiveModel
    from graphmill.prediction.pairs.opened import OpenLinks

PairScorer = Callable[[Path, ReadOptions, bool, Budget], Iterable[Any]]
"""Yields the scores of a file of pairs, given how to read it and whether to skip unknown names."""


def _pair_scorer(version: Version) -> PairScorer:
    """Return what answers `--pairs` for this kind of model."""
    if is_kge(version):
        from graphmill.prediction.triple_scores import score_triples

        return partial(score_triples, version)
    if is_link_model(version):
        from graphmill.prediction.pairs.scores import score_pairs

        return partial(score_pairs, version)
    subject = "the rows of a database" if is_relational(version) else "nodes"
    raise InputError(
        f"--pairs is for a model that predicts links, and {reference(version)} predicts for "
        f"{subject}. Leave it out."
    )


def _check_top(top: int) -> None:
    if top < 1:
        raise InputError(f"--top is {top}, but must be at least 1.")


def library_bytes(version: Version) -> int:
    """Return the memory of the libraries that running a version loads."""
    if not predicts_labels(version):
        return READERS_BYTES
    facts = version.facts
    encoder = ENCODER_BYTES * uses_sentences(facts["given"]["read"].get("text_encoder"))
    trees = TREE_BYTES * (is_node_model(version) and TREES in kept_members(facts.get("blend")))
    own: int = engine_named(facts["engine"]).library_bytes
    return READERS_BYTES + torch_bytes() + own + trees + encoder


class Model:
    """One version of a trained model. Get it from `load_model`."""

    def __init__(self, store: Store, version: Version, network: NetworkCode | None = None) -> None:
        self._store, self._version, self._network = store, version, network

    def __repr__(self) -> str:
        return f"<Model {reference(self._version)}>"

    @property
    def name(self) -> str:
        return self._version.facts["name"]

    @property
    def version(self) -> int:
        return self._version.facts["version"]

    @property
    def path(self) -> Path:
        return self._version.path

    @property
    def metrics(self) -> dict[str, Any]:
        """Return the model's metrics by split, and then by name."""
        return dict(self._version.facts["metrics"])

    @property
    def classes(self) -> list[Any]:
        """Return the classes in the order of the outputs. A model that predicts links has none."""
        has_any = predicts_labels(self._version)
        return list(json.loads((self._version / "classes.json").read_bytes())) if has_any else []

    @fetching()
    def predict(
        self,
        out: str | Path,
        *,
        data: Any = None,
        ids: str | Path | None = None,
        pairs: Any = None,
        skip_unknown: bool = False,
        probabilities: bool = False,
        read: ReadOptions | None = None,
        resources: Resources | None = None,
    ) -> int:
        """Write each id with its prediction, or each pair with its score. Return the number of rows.

        Args:
            out: The file to write, as .csv or .parquet.
            data: Newer data, as a path or as frames. Default: what the model was trained on.
            ids: A file with the only nodes, or entities and times, to score.
            pairs: For a model of links or of triples, a file or a frame of the links to score.
            skip_unknown: Leave out names that the model does not know, instead of refusing them.
            probabilities: Add a column for each class.
            read: How to read the files, where their usual names and forms do not say.
            resources: The store, the memory budget and the device.
        """
        if pairs is not None:
            scorer = _pair_scorer(self._version)
            if data is not None or ids is not None or probabilities:
                raise InputError("--pairs does not go with --data, --ids or --probabilities.")
            return self._write_pairs(out, scorer, pairs, skip_unknown, read, resources)
        if skip_unknown:
            raise InputError("--skip-unknown is for the names in --pairs. Leave it out.")
        if is_link_model(self._version):
            raise InputError(
                f"{reference(self._version)} predicts links, not classes. Use recommend, or give the "
                "pairs to score with --pairs."
            )
        if (asked := self._file(ids, resources)) and not asked.exists():
            raise InputError(f"--ids: there is no file {asked}.")
        if is_relational(self._version):
            return self._write_entities(out, data, asked, read, resources, probabilities)
        if self._is_kge:
            raise InputError(
                f"{reference(self._version)} predicts links, not classes. Use query, or give the "
                "triples to score with --pairs."
            )
        return self._write(
            out, data, read, resources, embeddings=False, probabilities=probabilities, ids=asked
        )

    @fetching()
    def export(
        self,
        out: str | Path,
        *,
        data: Any = None,
        read: ReadOptions | None = None,
        relations: str | Path | None = None,
        resources: Resources | None = None,
    ) -> int:
        """Write each id with its embedding. Return the number of rows.

        Args:
            out: The file to write, as .csv or .parquet.
            data: Newer data, as a path or as frames. Default: what the model was trained on.
            read: How to read the files, where their usual names and forms do not say.
            relations: For a knowledge graph, a second file for the relations' embeddings.
            resources: The store, the memory budget and the device.
        """
        if is_relational(self._version) and relations is None:
            return self._write_entities(out, data, None, read, resources, probabilities=None)
        if predicts_labels(self._version) and relations is None:
            return self._write(out, data, read, resources, embeddings=True, probabilities=False)
        if not predicts_labels(self._version) and (
            data is not None or read not in (None, ReadOptions())
        ):
            raise InputError(
                f"{reference(self._version)} embeds only the entities it was trained on. Leave out --data."
            )
        if is_link_model(self._version) and relations is None:
            path = self._destination(out, "--out", (), resources)
            return self._save(path, self._open_links(resources).embeddings())
        links, path = self._links(resources), self._destination(out, "--out", (), resources)
        if relations is not None:
            if Path(relations).expanduser().resolve() == path.resolve():
                raise InputError(f"--relations and --out both name {path}. Name two files.")
            second = self._destination(relations, "--relations", (), resources)
            self._save(second, [links.relation_rows()])
        return self._save(path, links.entity_rows())

    @fetching()
    def query(
        self,
        *,
        subject: str | int | None = None,
        relation: str | int | None = None,
        object: str | int | None = None,
        top: int = 10,
        kind: str | None = None,
        exclude_known: bool = False,
        known: str | Sequence[str] | None = None,
        candidates: str | Path | None = None,
        skip_unknown: bool = False,
        resources: Resources | None = None,
    ) -> list[dict[str, Any]]:
        """Return the best answers in a knowledge graph, with `id`, `score` and any `name` and `kind`.

        Args:
            subject: Find tails for this entity.
            relation: The relation, if the model has more than one.
            object: Find heads for this entity.
            top: The number of answers.
            kind: Allow only the entities of this kind.
            exclude_known: Leave out the answers that the model's data holds already.
            known: Leave out only the answers of these splits, such as ["train"].
            candidates: A file with the only entities that may be answers.
            skip_unknown: Leave out names that the model does not know, instead of refusing them.
            resources: The store, the memory budget and the device.
        """
        if (subject is None) == (object is None):
            raise InputError(
                "Give --subject to find tails, --object to find heads, or --queries for many."
            )
        links, heads = self._links(resources, top), subject is None
        import numpy as np

        from graphmill.prediction.links import known_splits
        from graphmill.prediction.query_files import read_candidates

        source = np.array([links.number(links.ends(heads)[0], object if heads else subject)])
        chosen = read_candidates(
            links, self._file(candidates, resources), heads, skip_unknown, kind
        )
        splits = known_splits(exclude_known, known)
        ((_, found),) = links.answers(
            source, np.array([links.relation(relation)]), heads, top, splits, chosen
        )
        columns = {name: column.to_pylist() for name, column in found.items() if name != "rank"}
        columns["id"] = list(map(str, columns["id"]))
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    @fetching()
    def query_file(
        self,
        queries: str | Path,
        out: str | Path,
        *,
        relation: str | int | None = None,
        top: int = 10,
        kind: str | None = None,
        exclude_known: bool = False,
        known: str | Sequence[str] | None = None,
        candidates: str | Path | None = None,
        skip_unknown: bool = False,
        resources: Resources | None = None,
    ) -> int:
        """Write the best answers to each query in a file. Return the number of rows.

        Args:
            queries: A file with a subject or an object, and perhaps a relation, in each row.
            out: The file to write, as .csv or .parquet.
            relation: The relation of the queries that name none.
            top: The number of answers.
            kind: Allow only the entities of this kind.
            exclude_known: Leave out the answers that the model's data holds already.
            known: Leave out only the answers of these splits, such as ["train"].
            candidates: A file with the only entities that may be answers.
            skip_unknown: Leave out names that the model does not know, instead of refusing them.
            resources: The store, the memory budget and the device.
        """
        inputs = [x for each in (queries, candidates) if (x := self._file(each, resources))]
        links = self._links(resources, top)
        path = self._destination(out, "--out", inputs, resources)
        from graphmill.prediction.links import known_splits
        from graphmill.prediction.query_files import answer_file

        splits, allowed = known_splits(exclude_known, known), self._file(candidates, resources)
        chunks = answer_file(links, inputs[0], relation, top, splits, allowed, skip_unknown, kind)
        return self._save(path, chunks)

    @fetching()
    def recommend(
        self,
        out: str | Path,
        *,
        ids: Any = None,
        top: int = 10,
        candidates: Any = None,
        exclude_known: bool | None = None,
        encoding: str | None = None,
        resources: Resources | None = None,
    ) -> int:
        """Write id, rank, item and score for each user's best items. Return the number of rows.

        Args:
            out: The file to write, as .csv or .parquet.
            ids: The users, as a file, a frame or a list. Default: all of them.
            top: The number of items for each user.
            candidates: The only items to choose from, in the same forms.
            exclude_known: Whether to leave out a user's own items. Default: as in training.
            encoding: The encoding of those files. Default: UTF-8.
            resources: The store, the memory budget and the device.
        """
        opened = self._open_links(resources)
        _check_top(top)
        ids, candidates = (local(self._store_for(resources), each) for each in (ids, candidates))
        named = {"--ids": (ids, "sources"), "--candidates": (candidates, "targets")}
        files = [Path(x).expanduser() for x, _ in named.values() if isinstance(x, str | Path)]
        path, store = self._destination(out, "--out", files, resources), self._store_for(resources)
        users, items = (
            None if given is None else opened.side(side).given(store, given, flag, encoding)
            for flag, (given, side) in named.items()
        )
        return self._save(path, opened.recommendations(users, top, items, exclude_known))

    def similar(
        self,
        id: str | int,
        *,
        top: int = 10,
        kind: str | None = None,
        resources: Resources | None = None,
    ) -> list[dict[str, Any]]:
        """Return the others whose embeddings have the largest cosines with one's, as `query` does.

        Args:
            id: The node, entity or item to compare the others with.
            top: The number of answers.
            kind: With separate ids, user or item. In a knowledge graph, the only kind to allow.
            resources: The store, the memory budget and the device.
        """
        from graphmill.prediction.node_outputs import embeddings_of
        from graphmill.prediction.similar import most_similar

        _check_top(top)
        store, limits = self._store_for(resources), resources or Resources()
        budget = self._budget(limits, None)
        embed = partial(embeddings_of, store, self._version, budget)
        with store.running(), naming(self._network):
            return most_similar(store, self._version, str(id), top, kind, budget, embed)

    def explain(
        self,
        id: str | int,
        *,
        time: object = None,
        top: int = 10,
        data: Any = None,
        read: ReadOptions | None = None,
        resources: Resources | None = None,
    ) -> dict[str, Any]:
        """Return one prediction, with the `features` and the `neighbors` that weigh most in it.

        Args:
            id: The node, or the key of the entity.
            time: For a database, the moment of the prediction. Default: now.
            top: The number of features, and of neighbors or rows, to list.
            data: Newer data, as a path or as frames. Default: what the model was trained on.
            read: How to read the files, where their usual names and forms do not say.
            resources: The store, the memory budget and the device.
        """
        _check_top(top)
        version, resources = self._version, resources or Resources()
        store, budget = self._store_for(resources), self._budget(resources, None)
        if not predicts_labels(version):
            raise InputError(
                f"{reference(version)} predicts links, and explain is for models of nodes and of "
                "databases. Use similar, to see what it takes to be alike."
            )
        if is_relational(version):
            from graphmill.prediction.explain.of_databases import explain_entity

            with as_local(store, data, ANY_TABLES) as folder, store.running():
                source = self._database_source(folder, read)
                opened = open_database(store, version, source, budget, None)
                moment, tables = (
                    None if time is None else str(time),
                    source.tables if source else {},
                )
                return explain_entity(store, opened, tables, str(id), moment, top)
        if time is not None:
            raise InputError(
                f"--time is for a model of a database, and {reference(version)} is none."
            )
        from graphmill.prediction.explain.of_nodes import explain_node
        from graphmill.prediction.node_outputs import scoring_on

        with as_local(store, data) as files, store.running(), naming(self._network):
            nodes, model = self._source(files, read or ReadOptions()), as_node_model(self._version)
            return explain_node(scoring_on(store, model, nodes, budget), model, str(id), top)

    def open(self, resources: Resources | None = None) -> "LiveModel":
        """Keep this version open on the CPU, to score a few ids or new rows at a time.

        Args:
            resources: The store that holds its graph, and the memory that it may use.
        """
        from graphmill.prediction.live.model import LiveModel, OpenVersion

        store, budget = self._store_for(resources), self._budget(resources or Resources(), None)
        return LiveModel(OpenVersion(store, self._version, budget, self._network))

    def to_pyg(self) -> Any:
        """Return a GraphSAGE model as PyG's `GraphSAGE`, in evaluation mode."""
        from graphmill.interop.layers import pyg_sage

        return pyg_sage(self._version)

    def to_dgl(self) -> Any:
        """Return a GraphSAGE model as DGL's `SAGEConv` layers, to call with a graph and its features."""
        from graphmill.interop.layers import dgl_sage

        return dgl_sage(self._version)

    @property
    def _is_kge(self) -> bool:
        return is_kge(self._version)

    def _open_links(self, resources: Resources | None) -> "OpenLinks":
        if not is_link_model(self._version):
            remedy = "Use query" if self._is_kge else "Use predict"
            raise InputError(
                f"{reference(self._version)} was not trained to recommend. {remedy}, or train a model "
                "with `graphmill train links`."
            )
        from graphmill.prediction.pairs.opened import OpenLinks

        return OpenLinks.of(self._version, budget_of(resources or Resources(), READERS_BYTES))

    def _links(self, resources: Resources | None, top: int = 1) -> "Links":
        if is_link_model(self._version):
            raise InputError(
                f"{reference(self._version)} was trained on pairs, and has no relations. Use recommend, "
                "or export without --relations."
            )
        if not self._is_kge:
            raise InputError(
                f"{reference(self._version)} classifies nodes, and has no relations. "
                "Use predict, or export without --relations."
            )
        _check_top(top)
        from graphmill.prediction.links import Links

        return Links(as_kge(self._version), budget_of(resources or Resources(), READERS_BYTES))

    def _store_for(self, resources: Resources | None) -> Store:
        root, remote = (resources.store, resources.remote) if resources else (None, None)
        return Store.named(root or self._store.root, remote or self._store.remote)

    def _file(self, named: str | Path | None, resources: Resources | None) -> Path | None:
        return (
            None if named is None else Path(local(self._store_for(resources), named)).expanduser()
        )

    def _destination(
        self, out: str | Path, flag: str, inputs: Iterable[Path], resources: Resources | None
    ) -> Path:
        stores = list(dict.fromkeys((self._store_for(resources), self._store)))
        return destination(out, flag, TABLES, inputs, stores, self._version)

    def _save(self, path: Path, chunks: Iterable[Any]) -> int:
        from graphmill.prediction.result_file import write_results

        with delivering(self._store, path, []) as file:
            return write_results(file, chunks, reference(self._version))

    def _source(self, data: str | Path | None, read: ReadOptions) -> NodeSource | None:
        """Locate new data, to be read as the training data was wherever `read` does not say otherwise."""
        if data is None and read == ReadOptions():
            return None
        read = with_local_files(self._store, read)
        own = {
            name: value for name, value in vars(read).items() if value != getattr(ReadOptions, name)
        }
        unused = dict.fromkeys(
            ("feature_columns", "ignore_columns", "text_columns")
        )  # the model names its own
        read = ReadOptions(**self._version.facts["given"]["read"] | unused | own)
        return locate(data, read, labelled=False)

    def _database_source(
        self, data: Path | str | None, read: ReadOptions | None
    ) -> DatabaseSource | None:
        version = as_relational(self._version)
        spelling = spelling_in(read or ReadOptions(), f"{reference(version)} reads a database")
        return locate_database(data, replace(options_of(version), **spelling)) if data else None

    def _budget(self, resources: Resources, gpus: Gpus | None) -> Budget:
        return budget_of(resources, library_bytes(self._version) + GPU_BYTES * bool(gpus))

    def _write_pairs(
        self,
        out: str | Path,
        scorer: PairScorer,
        pairs: Any,
        skip_unknown: bool,
        read: ReadOptions | None,
        resources: Resources | None,
    ) -> int:
        budget = budget_of(resources or Resources(), READERS_BYTES)
        with as_local(self._store_for(resources), pairs, PAIRS) as given:
            file = given / "pairs.parquet" if is_in_memory(pairs) else Path(given).expanduser()
            if not (file.is_file() or (file.is_dir() and parts_of(file))):
                raise InputError(f"--pairs: there is no file {file}.")
            path = self._destination(out, "--out", [file], resources)
            return self._save(path, scorer(file, read or ReadOptions(), skip_unknown, budget))

    def _write_entities(
        self,
        out: str | Path,
        data: Any,
        ids: Path | None,
        read: ReadOptions | None,
        resources: Resources | None,
        probabilities: bool | None,
    ) -> int:
        """Write a relational model's predictions or, if `probabilities` is None, its embeddings."""
        version, resources = as_relational(self._version), resources or Resources()
        store = self._store_for(resources)

        def ready(source: DatabaseSource | None, chosen: Resources) -> OpenDatabase:
            gpu = gpus.here() if (gpus := find_gpus(chosen)) else None
            return open_database(store, version, source, self._budget(chosen, gpus), gpu)

        with as_local(store, data, ANY_TABLES) as folder:
            source = self._database_source(folder, read)
            inputs = [*(source.files.values() if source else ()), *filter(None, [ids])]
            path = self._destination(out, "--out", inputs, resources)
            with store.running():
                opened = on_best_device(resources, partial(ready, source), ["relational"])
                if probabilities is None:
                    return self._save(path, opened.embeddings(ids))
                return self._save(path, opened.predictions(ids, probabilities))

    def _write(
        self,
        out: str | Path,
        data: Any,
        read: ReadOptions | None,
        resources: Resources | None,
        embeddings: bool,
        probabilities: bool,
        ids: Path | None = None,
    ) -> int:
        resources = resources or Resources()
        store = self._store_for(resources)
        from graphmill.prediction.node_outputs import Scoring, scoring_on

        def ready(source: NodeSource | None, chosen: Resources) -> Scoring:
            gpus = find_gpus(chosen)
            budget = self._budget(chosen, gpus)
            gpu = gpus.here() if gpus else None
            return scoring_on(store, as_node_model(self._version), source, budget, gpu)

        with as_local(store, data) as files:
            source = (
                None
                if ids and not files and not (read and read.nodes)
                else self._source(files, read or ReadOptions())
            )
            inputs = [*(source.files.values() if source else ()), *filter(None, [ids])]
            path = self._destination(out, "--out", inputs, resources)
            with store.running(), naming(self._network):
                engine = as_node_model(self._version).facts["engine"]
                scoring = on_best_device(resources, partial(ready, source), [engine])
                if ids:
                    from graphmill.prediction.asked_nodes import asked_predictions

                    version, options = as_node_model(self._version), read or ReadOptions()
                    return self._save(
                        path, asked_predictions(scoring, version, ids, options, probabilities)
                    )
                chunks = scoring.embeddings() if embeddings else scoring.predictions(probabilities)
                return self._save(path, chunks)


def load_model(
    model: str | Path,
    store: str | Path | None = None,
    *,
    network: str | type | None = None,
    remote: str | None = None,
) -> Model:
    """Open one version of a trained model.

    Args:
        model: A name, for its current version, or name@3, or a model's folder.
        store: The store that holds it. Default: $GRAPHMILL_STORE, or .graphmill.
        network: For a model of your own network, that class or its name as package.module:Class.
        remote: An s3:// mirror of the store, from which whatever is missing is fetched.
    """
    home = Store.named(store, remote)
    version = find_newest(home, model)
    if store is None and version.path.parent.parent.name == "models":
        # A model's folder may be a copy in a project of the user's, which is no store.
        root = version.path.parents[2]
        home = replace(home, root=root) if is_working_store(root) else home
    return Model(home, version, None if network is None else import_network(network))
