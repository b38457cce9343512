"""Exact inference: one layer at a time, over all neighbors, with each layer's output on disk."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors.torch
import torch

from graphmill.graph.aggregate import neighbor_means
from graphmill.graph.csr import Graph
from graphmill.graph.features import DiskFeatures, Features, as_float32, chunk_rows, empty_rows
from graphmill.graph.row_writer import RowWriter
from graphmill.runtime.arrays import Array, NodeIds, Offsets, inverse
from graphmill.runtime.devices import Gpu
from graphmill.runtime.gpu import device_of, using
from graphmill.runtime.jit import kernel
from graphmill.runtime.progress import Bar
from graphmill.runtime.threads import ahead
from graphmill.sage.network import layers_of


@kernel
def mark_neighbors(
    first: int, offsets: Offsets, neighbors: NodeIds, wanted: Array, out: Array
) -> None:
    """Set out[u] for each neighbor u of a wanted node, in a run of nodes from `first`."""
    for i in range(len(offsets) - 1):
        if wanted[first + i]:
            for edge in range(offsets[i], offsets[i + 1]):
                out[neighbors[edge]] = True


def _needed(graph: Graph, targets: NodeIds | None, layers: int) -> list[Array]:
    """For each layer, a mask of the nodes that it must compute for the last to give `targets`."""
    if targets is None:
        return [np.ones(graph.nodes, bool)] * layers
    masks = [np.zeros(graph.nodes, bool)]
    masks[0][targets] = True
    while len(masks) < layers:
        masks.insert(0, masks[0].copy())
        for run in graph.scan():
            mark_neighbors(*run, masks[1], masks[0])
    return masks


def _tiles(source: Features, rows: NodeIds) -> Iterator[tuple[slice, torch.Tensor]]:
    """source[rows] a tile at a time, read one ahead."""
    step = chunk_rows(source.width)
    buffers = [empty_rows(min(step, len(rows)), source.width) for _ in range(2)]

    def read(at: int) -> tuple[slice, torch.Tensor]:
        wanted, buffer = rows[at : at + step], buffers[at // step % 2]
        source.take(wanted, buffer)
        return slice(at, at + len(wanted)), torch.from_numpy(buffer[: len(wanted)])

    return ahead(map(read, range(0, len(rows), step)))


@dataclass(frozen=True)
class Inference:
    graph: Graph
    rows: Features
    """The features, with or without their neighbor means beside them."""
    weights: Path
    scratch: Path
    memory: int
    gpu: Gpu | None = None
    """For the products. The means follow the disk, and stay on the CPU."""

    def _write(self, name: str, width: int, tiles: Iterable[torch.Tensor]) -> DiskFeatures:
        path = self.scratch / f"{name}.npy"
        with RowWriter(path, np.float32, (width,)) as writer:
            for tile in tiles:
                writer.append(tile.cpu().numpy())
        features = DiskFeatures(path)
        path.unlink()  # its space is freed once the next layer has read it
        return features

    def _layer(
        self,
        source: Features,
        row_of: NodeIds | None,
        nodes: NodeIds,
        weight: torch.Tensor,
        bias: torch.Tensor,
    ) -> Iterator[torch.Tensor]:
        """One layer's output for sorted `nodes`, before the ReLU."""
        if source.width == weight.shape[1]:  # the means are there already
            yield from (
                torch.mm(tile.to(weight), weight.T).add_(bias) for _, tile in _tiles(source, nodes)
            )
            return
        own_weight, neighbor_weight = weight.T.chunk(2)
        # The mean commutes with the product, so it is taken on the narrower side.
        narrows, averaged = len(weight) < source.width, source
        if narrows:
            products = (
                torch.from_numpy(as_float32(chunk)).to(weight) @ neighbor_weight
                for _, chunk in source.scan()
            )
            averaged = self._write("projected", len(weight), products)
        for block, means in neighbor_means(self.graph, nodes, averaged, row_of, self.memory):
            for span, own in _tiles(source, block if row_of is None else row_of[block]):
                out = torch.mm(own.to(weight), own_weight).add_(bias)
                mean = torch.from_numpy(means[span]).to(weight)
                yield out.add_(mean) if narrows else out.addmm_(mean, neighbor_weight)

    def run(self, targets: NodeIds | None = None, embeddings: bool = False) -> Features:
        """The logits of sorted `targets`, or of all nodes. Or the `embeddings` that the last layer reads."""
        saved = safetensors.torch.load(self.weights.read_bytes())
        layers = layers_of({name: each.to(device_of(self.gpu)) for name, each in saved.items()})
        count = max(1, len(layers) - embeddings)
        masks = _needed(self.graph, targets, count)
        source, row_of = self.rows, None
        with (
            using(self.gpu, exact=True),
            Bar("infer", sum(int(mask.sum()) for mask in masks)) as bar,
        ):

            def finished(tiles: Iterator[torch.Tensor], last: bool) -> Iterator[torch.Tensor]:
                for tile in tiles:
                    yield tile if last else tile.relu_()
                    bar.advance(len(tile))

            for layer, mask in enumerate(masks):
                nodes, (weight, bias) = np.flatnonzero(mask).astype(np.int32), layers[layer]
                tiles = self._layer(source, row_of, nodes, weight, bias)
                source = self._write(
                    f"layer-{layer}", len(bias), finished(tiles, layer == len(layers) - 1)
                )
                row_of = None if len(nodes) == len(mask) else inverse(nodes, len(mask))
        return source
