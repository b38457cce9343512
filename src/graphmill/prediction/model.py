"""A trained model, as users hold it."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from graphmill.blending.facts import TREES, kept_members
from graphmill.blending.plan import TREE_BYTES
from graphmill.engines.gnn.user_code import NetworkCode, import_network, naming
from graphmill.ingest.fetching.local import as_local, fetching, local
from graphmill.ingest.source import ReadOptions
from graphmill.ingest.sources.in_memory import PAIRS, is_in_memory
from graphmill.ingest.sources.text_encoder import ENCODER_BYTES, uses_sentences
from graphmill.model_facts import (
    as_kge,
    as_node_model,
    is_kge,
    is_link_model,
    is_node_model,
    is_relational,
    predicts_labels,
)
from graphmill.prediction.bucket_outputs import delivering
from graphmill.prediction.data.choice import Choice, choice_for, choose
from graphmill.prediction.data.given import given_source
from graphmill.prediction.data.scored import Scored, open_scored
from graphmill.prediction.database_outputs import OpenDatabase
from graphmill.prediction.destination import TABLES, destination
from graphmill.prediction.explain.any_model import check_explainable, explain_scored
from graphmill.runtime.devices import Gpus, find_gpus, on_best_device
from graphmill.runtime.engines import engine_named
from graphmill.runtime.errors import InputError
from graphmill.runtime.memory import GPU_BYTES, READERS_BYTES, Budget, torch_bytes
from graphmill.runtime.resources import Resources, budget_of
from graphmill.store.inputs import parts_of
from graphmill.store.marker import is_working_store
from graphmill.store.registry import reference
from graphmill.store.store import Store
from graphmill.store.version_facts import Version

if TYPE_CHECKING:
    from graphmill.prediction.links import Links
    from graphmill.prediction.live.model import LiveModel
    from graphmill.prediction.node_outputs import Scoring
    from graphmill.prediction.pairs.opened import OpenLinks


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

    def __init__(self, store: Store, choice: Choice, network: NetworkCode | None = None) -> None:
        self._store, self._choice, self._network = store, choice, network
        self._version = choice.version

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
        accept_changes: bool = False,
        read: ReadOptions | None = None,
        resources: Resources | None = None,
    ) -> int:
        """Write each id with its prediction, or each pair with its score. Return the number of rows.

        Args:
            out: The file to write, as .csv or .parquet.
            data: Newer data, as a path or as frames. Default: the model's stored data.
            ids: A file with the only nodes, or entities and times, to score.
            pairs: For a model of links or of triples, a file or a frame of the links to score.
            skip_unknown: Leave out names that the model does not know, instead of refusing them.
            probabilities: Add a column for each class.
            accept_changes: Score the data even though it looks broken.
            read: How to read the files, where their usual names and forms do not say.
            resources: The store, the memory budget and the device.
        """
        if pairs is not None:
            if predicts_labels(self._version):
                subject = "the rows of a database" if is_relational(self._version) else "nodes"
                raise InputError(
                    f"--pairs is for a model that predicts links, and {reference(self._version)} "
                    f"predicts for {subject}. Leave it out."
                )
            if data is not None or ids is not None or probabilities:
                raise InputError("--pairs does not go with --data, --ids or --probabilities.")
            return self._write_pairs(out, pairs, skip_unknown, accept_changes, read, resources)
        if skip_unknown:
            raise InputError("--skip-unknown is for the names in --pairs. Leave it out.")
        if is_link_model(self._version):
            raise InputError(
                f"{reference(self._version)} predicts links, not classes. Use recommend, or give the "
                "pairs to score with --pairs."
            )
        if (asked := self._file(ids, resources)) and not asked.exists():
            raise InputError(f"--ids: there is no file {asked}.")
        if self._is_kge:
            raise InputError(
                f"{reference(self._version)} predicts links, not classes. Use query, or give the "
                "triples to score with --pairs."
            )
        # Without other data, a graph's options say only how to read the ids.
        only_ids = asked and data is None and is_node_model(self._version)
        of_data = None if only_ids and not (read and read.nodes) else read

        def rows_of(scored: Scored) -> Iterable[Any]:
            opened: OpenDatabase | Scoring = scored.opened
            if isinstance(opened, OpenDatabase):
                return opened.predictions(asked, probabilities)
            if not asked:
                return opened.predictions(probabilities)
            from graphmill.prediction.asked_nodes import asked_predictions

            version, options = as_node_model(self._version), read or ReadOptions()
            return asked_predictions(opened, version, asked, options, probabilities)

        inputs = [asked] if asked else []
        return self._write(out, rows_of, inputs, data, of_data, accept_changes, resources)

    @fetching()
    def export(
        self,
        out: str | Path,
        *,
        data: Any = None,
        read: ReadOptions | None = None,
        relations: str | Path | None = None,
        accept_changes: bool = False,
        resources: Resources | None = None,
    ) -> int:
        """Write each id with its embedding. Return the number of rows.

        Args:
            out: The file to write, as .csv or .parquet.
            data: Newer data, as a path or as frames. Default: the model's stored data.
            read: How to read the files, where their usual names and forms do not say.
            relations: For a knowledge graph, a second file for the relations' embeddings.
            accept_changes: Embed the data even though it looks broken.
            resources: The store, the memory budget and the device.
        """
        if not self._is_kge and relations is None:
            return self._write(out, Scored.embeddings, [], data, read, accept_changes, resources)
        if self._is_kge and (data is not None or read not in (None, ReadOptions())):
            raise InputError(
                f"{reference(self._version)} embeds only the entities it was trained on. Leave out --data."
            )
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
        data: Any = None,
        ids: Any = None,
        top: int = 10,
        candidates: Any = None,
        exclude_known: bool | None = None,
        accept_changes: bool = False,
        encoding: str | None = None,
        separator: str | None = None,
        resources: Resources | None = None,
    ) -> int:
        """Write id, rank, item and score for each user's best items. Return the number of rows.

        Args:
            out: The file to write, as .csv or .parquet.
            data: Newer pairs, as a path or as frames. Default: the model's stored data.
            ids: The users, as a file, a frame or a list. Default: all of them.
            top: The number of items for each user.
            candidates: The only items to choose from, in the same forms.
            exclude_known: Whether to leave out a user's own items. Default: as in training.
            accept_changes: Use the data even though it looks broken.
            encoding: The encoding of the files of ids. Default: UTF-8.
            separator: The text between their cells. Default: found from the files.
            resources: The store, the memory budget and the device.
        """
        if not is_link_model(self._version):
            raise InputError(
                f"{reference(self._version)} was not trained to recommend. Use "
                f"{'query' if self._is_kge else 'predict'}, or train a model with `graphmill train links`."
            )
        _check_top(top)
        store = self._store_for(resources)
        ids, candidates = (local(store, each) for each in (ids, candidates))
        named = {"--ids": (ids, "sources"), "--candidates": (candidates, "targets")}
        files = [Path(x).expanduser() for x, _ in named.values() if isinstance(x, str | Path)]

        def rows_of(scored: Scored) -> Iterable[Any]:
            opened: OpenLinks = scored.opened
            users, items = (
                None if x is None else opened.side(side).given(store, x, flag, encoding, separator)
                for flag, (x, side) in named.items()
            )
            return opened.recommendations(users, top, items, exclude_known)

        return self._write(out, rows_of, files, data, None, accept_changes, resources)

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
        from graphmill.prediction.similar import most_similar

        _check_top(top)
        store, budget = self._store_for(resources), self._budget(resources or Resources(), None)
        with store.running(), naming(self._network):
            return most_similar(open_scored(store, self._choice, None, budget), str(id), top, kind)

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
        _check_top(top)
        check_explainable(self._version, time)
        store, budget = self._store_for(resources), self._budget(resources or Resources(), None)
        with (
            given_source(store, self._version, data, read) as source,
            store.running(),
            naming(self._network),
        ):
            scored = open_scored(store, self._choice, source, budget, None, accept_changes)
            return explain_scored(scored, str(id), time, top)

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
        from graphmill.prediction.live.model import LiveModel, OpenVersion

        store, budget = self._store_for(resources), self._budget(resources or Resources(), None)
        with given_source(store, self._version, data, read) as source:
            return LiveModel(
                OpenVersion(store, self._choice, budget, self._network, source, accept_changes)
            )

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

    def _budget(self, resources: Resources, gpus: Gpus | None) -> Budget:
        return budget_of(resources, library_bytes(self._version) + GPU_BYTES * bool(gpus))

    def _write_pairs(
        self,
        out: str | Path,
        pairs: Any,
        skip_unknown: bool,
        accept_changes: bool,
        read: ReadOptions | None,
        resources: Resources | None,
    ) -> int:
        with as_local(self._store_for(resources), pairs, PAIRS) as given:
            file = given / "pairs.parquet" if is_in_memory(pairs) else Path(given).expanduser()
            if not (file.is_file() or (file.is_dir() and parts_of(file))):
                raise InputError(f"--pairs: there is no file {file}.")

            def rows_of(scored: Scored) -> Iterable[Any]:
                options = read or ReadOptions()
                if is_kge(self._version):
                    from graphmill.prediction.triple_scores import score_triples

                    return score_triples(self._version, file, options, skip_unknown, scored.budget)
                from graphmill.prediction.pairs.scores import score_pairs

                return score_pairs(scored.opened, file, options, skip_unknown)

            return self._write(out, rows_of, [file], None, None, accept_changes, resources)

    def _write(
        self,
        out: str | Path,
        rows_of: Callable[[Scored], Iterable[Any]],
        inputs: list[Path],
        data: Any,
        read: ReadOptions | None,
        accept_changes: bool,
        resources: Resources | None,
    ) -> int:
        """Open the data, and write the `rows_of` it. `inputs` are any other files that are read."""
        store, version, limits = self._store_for(resources), self._version, resources or Resources()

        def ready(chosen: Resources) -> Scored:
            gpus = find_gpus(chosen) if predicts_labels(version) else None
            budget, gpu = self._budget(chosen, gpus), gpus.here() if gpus else None
            return open_scored(store, self._choice, source, budget, gpu, accept_changes)

        with given_source(store, version, data, read) as source:
            inputs = [*(source.files.values() if source else ()), *inputs]
            path = self._destination(out, "--out", inputs, resources)
            # A model of links holds its own data, so its folder can be used without any store.
            in_use = store.running() if source or predicts_labels(version) else store.reading()
            with in_use, naming(self._network):
                if not predicts_labels(version):
                    return self._save(path, rows_of(ready(limits)))
                scored = on_best_device(limits, ready, [version.facts["engine"]])
                return self._save(path, rows_of(scored))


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
            folder, for that version on the data that it was trained on.
        store: The store that holds it. Default: $GRAPHMILL_STORE, or .graphmill.
        network: For a model of your own network, that class or its name as package.module:Class.
        remote: An s3:// mirror of the store, from which whatever is missing is fetched.
    """
    home = Store.named(store, remote)
    version = (choice := choose(home, model)).version
    if store is None and version.path.parent.parent.name == "models":
        # A model's folder may be a copy in a project of the user's, which is no store.
        root = version.path.parents[2]
        home = replace(home, root=root) if is_working_store(root) else home
        choice = choice_for(home, version, follows=model == version.facts["name"])
    return Model(home, choice, None if network is None else import_network(network))
