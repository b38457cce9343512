"""`Model` and `load_model`: the Python interface to a trained model, which the commands call too.
Besides writing `out`, a call may add to the store: downloads, new data, embeddings and search indexes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from graphmill.engines.gnn.user_code import NetworkCode, import_network, naming
from graphmill.ingest.source import ReadOptions
from graphmill.prediction.choice import Choice, choice_for, choose
from graphmill.prediction.family import SCORE_PAIRS, OpenModel, Workspace, trained_model
from graphmill.prediction.opening import given_source, open_model
from graphmill.prediction.requests import (
    BatchRequest,
    QueryRequest,
    RecommendRequest,
    answers_of,
    check_top,
)
from graphmill.runtime.devices import find_gpus, on_best_device
from graphmill.runtime.errors import InputError, public
from graphmill.runtime.memory import GPU_BYTES
from graphmill.runtime.resources import Resources, budget_of
from graphmill.store.inputs import parts_of
from graphmill.store.marker import is_working_store
from graphmill.store.packs import is_pack, unpacked
from graphmill.store.store import Store
from graphmill.tables.fetching.local import as_local, fetching, local_file
from graphmill.tables.in_memory import PAIRS, is_in_memory
from graphmill.tables.writing.destination import TABLES, destination
from graphmill.workers.cluster import joined
from graphmill.workers.placement import WorkerPlacement

if TYPE_CHECKING:
    from graphmill.prediction.live_model import LiveModel


@dataclass(frozen=True)
class _Call:
    """The arguments that say which data one call scores, and what it may use."""

    resources: Resources | None
    data: Any = None
    read: ReadOptions | None = None
    accept_changes: bool = False
    table: str | None = None
    workers: int = 1
    ray: str | None = None

    def spread(self, store: Store) -> WorkerPlacement | None:
        if self.workers < 1:
            raise InputError(f"--workers is {self.workers}, but must be at least 1.")
        place = WorkerPlacement(store, self.workers, bool(self.ray))
        return place if place.is_spread else None


class Model:
    """One version of a trained model. Get it from `load_model`."""

    def __init__(
        self,
        store: Store,
        choice: Choice,
        network: NetworkCode | None = None,
        is_packed: bool = False,
    ) -> None:
        self._is_packed = is_packed
        self._store, self._choice, self._network = store, choice, network
        self._version, self._model = choice.version, trained_model(choice.version)

    def __repr__(self) -> str:
        return f"<Model {self._model.name}>"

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
        return self._model.classes

    @public
    @fetching()
    def predict(
        self,
        out: str | Path | None = None,
        *,
        table: str | None = None,
        data: Any = None,
        ids: Any = None,
        pairs: Any = None,
        skip_unknown: bool = False,
        probabilities: bool = False,
        interval: float | None = None,
        reasons: int | None = None,
        accept_changes: bool = False,
        workers: int = 1,
        ray: str | None = None,
        read: ReadOptions | None = None,
        resources: Resources | None = None,
    ) -> Any:
        """Write each id with its prediction, or each pair with its score. Return the number of rows.

        Args:
            out: A .csv or .parquet file, or a database. Without it, a polars frame is returned.
            table: The table to write, if `out` is a PostgreSQL address or a SQLite file.
            data: Newer data, as a path or as frames. Default: the model's stored data.
            ids: A file, a frame or a list with the only nodes, or entities and times, to score.
            pairs: For a model of links or of triples, a file or a frame of the links to score.
            skip_unknown: Leave out names that the model does not know, instead of refusing them.
            probabilities: Add a column for each class.
            interval: For amounts, add `lower` and `upper`: a range that holds this share, such as 0.8.
            reasons: Add a column `reasons`, with up to this many of the inputs that weigh most in each.
            accept_changes: Score the data even though it looks broken.
            workers: The number of processes that each take ranges of the rows.
            ray: The Ray cluster that runs them, as HOST:PORT or auto. Default: this machine.
            read: How to read the files, where their usual names and forms do not say.
            resources: The store, the memory budget and the device.
        """
        if pairs is not None:
            if data is not None or ids is not None or probabilities or workers != 1 or ray:
                raise InputError(
                    "--pairs does not go with --data, --ids, --probabilities, --workers or --ray."
                )
            self._model.require(SCORE_PAIRS, interval=interval, reasons=reasons)
            call = _Call(resources, accept_changes=accept_changes, table=table)
            return self._write_pairs(out, pairs, read or ReadOptions(), skip_unknown, call)
        self._model.require(
            "predict",
            ids=ids,
            probabilities=probabilities,
            interval=interval,
            reasons=reasons,
            skip_unknown=skip_unknown,
        )
        id_file = self._file(ids, "ids", resources)
        if id_file and not id_file.exists():
            raise InputError(f"--ids: there is no file {id_file}.")
        # Unless it names other data, `read` says only how to read the ids.
        is_for_ids = id_file and data is None and not (read and read.nodes)
        call = _Call(
            resources, data, None if is_for_ids else read, accept_changes, table, workers, ray
        )
        request = BatchRequest(id_file, read or ReadOptions(), probabilities, interval, reasons)
        return self._write(out, lambda opened: opened.predict(request), call, [id_file])

    @public
    @fetching()
    def export(
        self,
        out: str | Path | None = None,
        *,
        table: str | None = None,
        data: Any = None,
        read: ReadOptions | None = None,
        features: bool = False,
        relations: str | Path | None = None,
        accept_changes: bool = False,
        resources: Resources | None = None,
    ) -> Any:
        """Write each id with its embedding. Return the number of rows.

        Args:
            out: A .csv or .parquet file, or a database. Without it, a polars frame is returned.
            table: The table to write, if `out` is a PostgreSQL address or a SQLite file.
            data: Newer data, as a path or as frames. Default: the model's stored data.
            read: How to read the files, where their usual names and forms do not say.
            features: For a database, write each of the trees' features by its name, and no embedding.
            relations: For a knowledge graph, a second file for the relations' embeddings.
            accept_changes: Embed the data even though it looks broken.
            resources: The store, the memory budget and the device.
        """
        self._model.require("export", relations=relations, features=features)
        call = _Call(resources, data, read, accept_changes, table)
        if relations is not None:
            path = None if out is None else self._destination(out, "--out", (), resources, table)
            if path and Path(relations).expanduser().resolve() == path.resolve():
                raise InputError(f"--relations and --out both name {path}. Name two files.")
            to_file = replace(call, table=None)
            self._write(relations, lambda x: x.relation_embeddings(), to_file, flag="--relations")
        return self._write(out, lambda x: x.features() if features else x.embeddings(), call)

    @public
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
        candidates: Any = None,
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
            candidates: A file, a frame or a list with the only entities that may be answers.
            skip_unknown: Leave out names that the model does not know, instead of refusing them.
            resources: The store, the memory budget and the device.
        """
        if (subject is None) == (object is None):
            raise InputError(
                "Give --subject to find tails, --object to find heads, or --queries for many."
            )
        self._model.require("query")
        check_top(top)
        allowed = self._file(candidates, "candidates", resources)
        request = QueryRequest(
            subject, relation, object, top, kind, exclude_known, known, allowed, skip_unknown
        )
        opened = self._model.open(self._workspace(resources), self._version)
        return answers_of(opened.query(request))

    @public
    @fetching()
    def query_file(
        self,
        queries: Any,
        out: str | Path | None = None,
        *,
        table: str | None = None,
        relation: str | int | None = None,
        top: int = 10,
        kind: str | None = None,
        exclude_known: bool = False,
        known: str | Sequence[str] | None = None,
        candidates: Any = None,
        skip_unknown: bool = False,
        resources: Resources | None = None,
    ) -> Any:
        """Write the best answers to each query in a file. Return the number of rows.

        Args:
            queries: A file or a frame with a subject or an object, and perhaps a relation, in each row.
            out: A .csv or .parquet file, or a database. Without it, a polars frame is returned.
            table: The table to write, if `out` is a PostgreSQL address or a SQLite file.
            relation: The relation of the queries that name none.
            top: The number of answers.
            kind: Allow only the entities of this kind.
            exclude_known: Leave out the answers that the model's data holds already.
            known: Leave out only the answers of these splits, such as ["train"].
            candidates: A file, a frame or a list with the only entities that may be answers.
            skip_unknown: Leave out names that the model does not know, instead of refusing them.
            resources: The store, the memory budget and the device.
        """
        self._model.require("query")
        check_top(top)
        file = local_file(self._store_for(resources), queries, "queries")
        allowed = self._file(candidates, "candidates", resources)
        request = QueryRequest(
            None, relation, None, top, kind, exclude_known, known, allowed, skip_unknown
        )
        # The answers rest on no data but the model's.
        call = _Call(resources, accept_changes=True, table=table)
        inputs = [file, allowed]
        return self._write(out, lambda opened: opened.query_file(file, request), call, inputs)

    @public
    @fetching()
    def recommend(
        self,
        out: str | Path | None = None,
        *,
        table: str | None = None,
        data: Any = None,
        ids: Any = None,
        top: int = 10,
        candidates: Any = None,
        exclude_known: bool | None = None,
        where: str | None = None,
        max_per: str | None = None,
        reasons: int | None = None,
        accept_changes: bool = False,
        workers: int = 1,
        ray: str | None = None,
        encoding: str | None = None,
        separator: str | None = None,
        resources: Resources | None = None,
    ) -> Any:
        """Write id, rank, item and score for each user's best items. Return the number of rows.

        Args:
            out: A .csv or .parquet file, or a database. Without it, a polars frame is returned.
            table: The table to write, if `out` is a PostgreSQL address or a SQLite file.
            data: Newer pairs, as a path or as frames. Default: the model's stored data.
            ids: The users, as a file, a frame or a list. Default: all of them.
            top: The number of items for each user.
            candidates: The only items to choose from, in the same forms.
            exclude_known: Whether to leave out a user's own items. Default: as in training.
            where: A condition in SQL on the items' columns, such as "price < 20". Only those that meet it.
            max_per: The most items in a list that may share a column's value, such as brand=2.
            reasons: Add a column `reasons`, with up to this many of the user's items that led to each.
            accept_changes: Use the data even though it looks broken.
            workers: The number of processes that each take ranges of the rows.
            ray: The Ray cluster that runs them, as HOST:PORT or auto. Default: this machine.
            encoding: The encoding of the files of ids. Default: UTF-8.
            separator: The text between their cells. Default: found from the files.
            resources: The store, the memory budget and the device.
        """
        self._model.require("recommend")
        check_top(top)
        ids, candidates = (
            self._file(ids, "ids", resources),
            self._file(candidates, "candidates", resources),
        )
        request = RecommendRequest(
            ids, top, candidates, exclude_known, None, encoding, separator, where, max_per, reasons
        )
        call = _Call(resources, data, None, accept_changes, table, workers, ray)
        return self._write(out, lambda opened: opened.recommend(request), call, [ids, candidates])

    @public
    @fetching()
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
        self._model.require("similar", kind=kind)
        check_top(top)
        with self._opened(_Call(resources)) as opened:
            return answers_of(opened.similar(str(id).strip(), top, kind))

    @public
    @fetching()
    def explain(
        self,
        id: str | int,
        *,
        time: object = None,
        top: int = 10,
        data: Any = None,
        accept_changes: bool = False,
        read: ReadOptions | None = None,
        resources: Resources | None = None,
    ) -> dict[str, Any]:
        """Return one prediction, with the `features` and the `neighbors` that weigh most in it.

        Args:
            id: The node, or the key of the entity.
            time: For a database, the moment of the prediction. Default: now.
            top: The number of features, and of neighbors or rows, to list.
            data: Newer data, as a path or as frames. Default: the model's stored data.
            accept_changes: Score the data even though it looks broken.
            read: How to read the files, where their usual names and forms do not say.
            resources: The store, the memory budget and the device.
        """
        self._model.require("explain", time=time)
        check_top(top)
        with self._opened(_Call(resources, data, read, accept_changes)) as opened:
            return opened.explain(str(id), time, top)

    @public
    @fetching()
    def open(
        self,
        resources: Resources | None = None,
        *,
        data: Any = None,
        accept_changes: bool = False,
        read: ReadOptions | None = None,
    ) -> "LiveModel":
        """Keep this version open on the CPU, to score a few ids or new rows at a time.

        Args:
            resources: The store that holds its graph, and the memory that it may use.
            data: Newer data, as a path or as frames. Default: the model's stored data.
            accept_changes: Score the data even though it looks broken.
            read: How to read the files, where their usual names and forms do not say.
        """
        from graphmill.prediction.live_model import LiveModel, OpenVersion

        workspace = self._workspace(resources)
        with given_source(workspace.store, self._model, data, read) as source:
            opened = OpenVersion(workspace, self._choice, self._network, source, accept_changes)
            return LiveModel(opened)

    @public
    def pack(
        self, out: str | Path, *, accept_changes: bool = False, resources: Resources | None = None
    ) -> dict[str, Any]:
        """Write one file with this version and the data that it scores. Return what that file holds.

        Args:
            out: The .zip file to write. `load_model` and every command take it as a model.
            accept_changes: Pack the data even though it looks broken.
            resources: The store and the memory budget.
        """
        from graphmill.prediction.packing import pack

        workspace = self._workspace(resources)
        path = destination(out, "--out", (".zip",), (), [workspace.store], self._version)
        with workspace.store.running(), naming(self._network):
            return pack(workspace, self._choice, path, accept_changes)

    def to_pyg(self) -> Any:
        """Return a GraphSAGE model as PyG's `GraphSAGE`, in evaluation mode."""
        return self._model.convert("PyG")

    def to_dgl(self) -> Any:
        """Return a GraphSAGE model as DGL's `SAGEConv` layers, to call with a graph and its features."""
        return self._model.convert("DGL")

    def _store_for(self, resources: Resources | None) -> Store:
        if self._is_packed:
            return self._store
        root, remote = (resources.store, resources.remote) if resources else (None, None)
        return Store.named(root or self._store.root, remote or self._store.remote)

    def _file(self, given: Any, name: str, resources: Resources | None) -> Path | None:
        """Return the local path of a file. An address, a frame or a list is first copied into the store."""
        return None if given is None else local_file(self._store_for(resources), given, name)

    def _destination(
        self,
        out: str | Path,
        flag: str,
        inputs: Iterable[Path],
        resources: Resources | None,
        table: str | None,
    ) -> Path:
        stores = list(dict.fromkeys((self._store_for(resources), self._store)))
        return destination(out, flag, TABLES, inputs, stores, self._version, table)

    def _workspace(self, resources: Resources | None, may_use_gpu: bool = False) -> Workspace:
        limits = resources or Resources()
        gpus = find_gpus(limits) if may_use_gpu else None
        budget = budget_of(limits, self._model.library_bytes + (GPU_BYTES if gpus else 0))
        return Workspace(self._store_for(resources), budget, gpus.here() if gpus else None)

    @contextmanager
    def _opened(self, call: _Call) -> Iterator[OpenModel[Any]]:
        """Open the data on the CPU, for one small answer."""
        workspace = self._workspace(call.resources)
        with (
            given_source(workspace.store, self._model, call.data, call.read) as source,
            workspace.store.running(),
            naming(self._network),
        ):
            yield open_model(workspace, self._choice, source, call.accept_changes)

    def _write_pairs(
        self, out: str | Path | None, pairs: Any, read: ReadOptions, skip_unknown: bool, call: _Call
    ) -> Any:
        with as_local(self._store_for(call.resources), pairs, PAIRS) as given:
            file = given / "pairs.parquet" if is_in_memory(pairs) else Path(given).expanduser()
            if not (file.is_file() or (file.is_dir() and parts_of(file))):
                raise InputError(f"--pairs: there is no file {file}.")
            return self._write(
                out, lambda opened: opened.score_pairs(file, read, skip_unknown), call, [file]
            )

    def _write(
        self,
        out: str | Path | None,
        rows_of: Callable[[OpenModel[Any]], Iterable[Any]],
        call: _Call,
        inputs: Sequence[Path | None] = (),
        flag: str = "--out",
    ) -> Any:
        """Open the data, and write or return the `rows_of` it. `inputs` are any other files that are read."""
        store, model, limits = self._store_for(call.resources), self._model, call.resources
        if spread := call.spread(store):  # Workers would all take the same GPU.
            limits = replace(limits or Resources(), device="cpu")

        def written(chosen: Resources | None) -> Any:
            workspace = replace(self._workspace(chosen, model.uses_gpu), spread=spread)
            rows = rows_of(open_model(workspace, self._choice, source, call.accept_changes))
            from graphmill.prediction.delivery import as_frame, deliver, record

            if path is None:
                result: Any = as_frame(rows)
            else:
                home = store if call.table else self._store
                result = deliver(home, path, call.table, rows, model.name, [])
            if not self._is_packed:
                record(store, self._version, rows)
            return result

        with given_source(store, model, call.data, call.read) as source:
            files = [*(source.files.values() if source else ()), *filter(None, inputs)]
            if out is None and call.table is not None:
                raise InputError("--table needs --out, which names its database.")
            path = None if out is None else self._destination(out, flag, files, limits, call.table)
            needs_store = source or spread or not model.holds_its_data
            with (
                store.running() if needs_store else store.reading(),
                naming(self._network),
                joined(call.ray, store, call.workers),
            ):
                if model.uses_gpu:
                    return on_best_device(limits or Resources(), written, [model.facts["engine"]])
                return written(limits)


@public
def load_model(
    model: str | Path,
    store: str | Path | None = None,
    *,
    network: str | type | None = None,
    remote: str | None = None,
) -> Model:
    """Open one version of a trained model.

    Args:
        model: A name, for its current version on its job's newest sound data; or name@3 or a model's
            folder, for that version on the data that it was trained on; or a packed .zip file.
        store: The store that holds it. Default: $GRAPHMILL_STORE, or .graphmill.
        network: For a model of your own network, that class or its name as package.module:Class.
        remote: An s3:// mirror of the store, from which whatever is missing is fetched.
    """
    code = None if network is None else import_network(network)
    if is_pack(model):
        home, contents = unpacked(model)
        return Model(home, choose(home, contents["name"]), code, is_packed=True)
    home = Store.named(store, remote)
    choice = choose(home, model)
    version = choice.version
    if store is None and version.path.parent.parent.name == "models":
        # A model's folder may be a copy in a project of the user's, which is no store.
        root = version.path.parents[2]
        home = replace(home, root=root) if is_working_store(root) else home
        choice = choice_for(home, version, follows=model == version.facts["name"])
    return Model(home, choice, code)
