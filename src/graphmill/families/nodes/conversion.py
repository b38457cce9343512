"""Converting a trained GraphSAGE to a module of PyG or of DGL."""

from typing import Any

import safetensors.torch
import torch

from graphmill.blending.facts import NETWORK
from graphmill.engines.sage.network import layers_of
from graphmill.families.nodes.dgl_library import import_dgl
from graphmill.families.nodes.facts import NodeVersion
from graphmill.runtime.errors import InputError
from graphmill.runtime.progress import note
from graphmill.store.registry import reference
from graphmill.training.loop import WEIGHTS


def _layers(version: NodeVersion) -> list[tuple[torch.Tensor, ...]]:
    """Return each layer's weights for a node's own row and for its neighbors' mean, and its bias."""
    if (engine := version.facts["engine"]) != "sage":
        raise InputError(f"{reference(version)} is a {engine} model. Only GraphSAGE converts.")
    layers = layers_of(safetensors.torch.load_file(version / WEIGHTS))
    if blend := version.facts["blend"]:
        (weight, bias), scale = layers[-1], blend["alone"]["weights"][NETWORK]
        layers[-1] = scale * weight, scale * bias + torch.tensor(blend["alone"]["bias"])
        if blend["whole"] != blend["alone"]:
            note(
                f"{reference(version)} does not answer with its network alone, which is all that converts. "
                "So the outputs differ from those of predict. Train with --no-blend to make them equal."
            )
    return [(*weight.chunk(2, dim=1), bias) for weight, bias in layers]


def pyg_sage(version: NodeVersion) -> Any:
    from torch_geometric.nn import GraphSAGE

    layers, settings = _layers(version), version.facts["settings"]
    sizes = layers[0][0].shape[1], settings["hidden"], len(layers), len(layers[-1][0])
    model = GraphSAGE(*sizes, dropout=settings["dropout"])
    for conv, (own, neighbors, bias) in zip(model.convs, layers, strict=True):
        conv.load_state_dict({"lin_r.weight": own, "lin_l.weight": neighbors, "lin_l.bias": bias})
    return model.eval()


class DglSage(torch.nn.Module):
    def __init__(self, layers: list[Any]) -> None:
        super().__init__()
        self.layers = torch.nn.ModuleList(layers)

    def forward(self, graph: Any, x: torch.Tensor) -> torch.Tensor:
        """`graph` may also be a list of sampled blocks, one for each layer."""
        for i, layer in enumerate(self.layers):
            x = layer(graph[i] if isinstance(graph, list) else graph, x)
        return x


def dgl_sage(version: NodeVersion) -> Any:
    dgl, layers, convs = import_dgl(), _layers(version), []
    for i, (own, neighbors, bias) in enumerate(layers):
        dropout = version.facts["settings"]["dropout"] if i > 0 else 0.0
        activation = torch.relu if i < len(layers) - 1 else None
        conv = dgl.nn.SAGEConv(own.shape[1], len(own), "mean", dropout, activation=activation)
        weights = {"fc_self.weight": own, "fc_self.bias": bias, "fc_neigh.weight": neighbors}
        conv.load_state_dict(weights)
        convs.append(conv)
    return DglSage(convs).eval()
