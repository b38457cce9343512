"""A stored model of nodes: what it offers, which data it can open, and what promotion asks of it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, ClassVar

from graphmill.blending.facts import LABEL_TREES, TREES, kept_components
from graphmill.blending.plan import TREE_BYTES
from graphmill.families.nodes.facts import NodeVersion, NodeVersionFacts
from graphmill.ingest.source import NodeSource, ReadOptions, locate
from graphmill.prediction.answers import Truth
from graphmill.prediction.family import Workspace
from graphmill.prediction.label_model import LabelModel
from graphmill.runtime.settings import changed_settings
from graphmill.store.store import Store
from graphmill.tables.fetching.local import as_local, with_local_files

if TYPE_CHECKING:
    from graphmill.families.nodes.open_model import OpenNodes

_FOR_TRAINING = (
    *("feature_columns", "ignore_columns", "text_columns", "fixed_columns"),
    *("kinds", "valid_from", "test_from"),
)
"""Scoring does without these options, since the model names its own columns and needs no split."""


class NodeModel(LabelModel[NodeVersionFacts]):
    purpose, labelled = "predicts a label for each node", "labelled nodes"
    offers: ClassVar = {
        "predict": ("ids", "probabilities", "interval", "reasons", "nodes", "edges"),
        "export": (),
        "explain": (),
        "similar": (),
    }

    @property
    def library_bytes(self) -> int:
        has_trees = {TREES, LABEL_TREES} & kept_components(self.facts["blend"])
        return super().library_bytes + (TREE_BYTES if has_trees else 0)

    def open(self, workspace: Workspace, night: NodeVersion) -> "OpenNodes":
        """Open the graph that the version `night` was trained on. This may add artifacts to the store."""
        from graphmill.families.nodes.open_model import OpenNodes
        from graphmill.families.nodes.scoring.preparing import scoring_on_night

        return OpenNodes(self, workspace, scoring_on_night(workspace, self.version, night), night)

    @contextmanager
    def locate(
        self, store: Store, data: Any, read: ReadOptions, labelled: bool = False
    ) -> Iterator[NodeSource]:
        """Yield the files of `data`, to be read with training's options but for those set in `read`.

        Data in a bucket or a SQL database is first copied into the store.
        """
        own = changed_settings(with_local_files(store, read))
        options = self.facts["given"]["read"] | dict.fromkeys(_FOR_TRAINING) | own
        with as_local(store, data) as files:
            yield locate(files, ReadOptions(**options), labelled=labelled)

    def open_files(self, workspace: Workspace, source: NodeSource) -> "OpenNodes":
        """Ingest what `locate` found into the store, with this version's encoders, and open it."""
        from graphmill.families.nodes.open_model import OpenNodes
        from graphmill.families.nodes.scoring.preparing import read_graph, scoring_on_dataset

        dataset = read_graph(workspace, self.version, source)
        opened = OpenNodes(
            self, workspace, scoring_on_dataset(workspace, self.version, dataset), self.version
        )
        opened.faults = dataset.record.facts.get("faults", ())
        return opened

    def keep_readable(self, workspace: Workspace, night: NodeVersion) -> None:
        """Ingest the files of `night` into the store again, if `open` would otherwise need them later."""
        from graphmill.families.nodes.scoring.preparing import readable_night

        readable_night(workspace, self.version, night)

    def truth(self, workspace: Workspace, source: NodeSource) -> tuple[Truth, list[str]]:
        from graphmill.families.nodes.realized import NodeTruth
        from graphmill.families.nodes.scoring.reading import as_trained
        from graphmill.ingest.nodes.stage import ingest

        dataset = ingest(workspace.store, as_trained(self.version, source), workspace.budget)
        return NodeTruth(dataset, self.facts["given"]["read"]), dataset.record.facts.get(
            "faults", []
        )

    @property
    def question(self) -> str:
        label = self.facts["given"]["read"].get("label_column") or "label"
        label = label if isinstance(label, str) else ", ".join(label)
        return f"For each node, what is its {label}?"

    def convert(self, library: str) -> Any:
        from graphmill.families.nodes.conversion import dgl_sage, pyg_sage

        return pyg_sage(self.version) if library == "PyG" else dgl_sage(self.version)

    @property
    def column_cells(self) -> dict[str, int]:
        """Return the number of cells in each encoded column, which is one for each node."""
        columns = (name for each in self.facts["read"]["encoders"] for name in each["columns"])
        return dict.fromkeys(columns, self.facts["dataset"]["nodes"])
