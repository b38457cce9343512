"""Runs GraphSAGE exactly: a layer at a time, over all neighbors, with each output in a scratch file."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from numpy.typing import DTypeLike
from torch import Tensor

from graphmill.engines.sage.masked_layer import MaskedLayer
from graphmill.engines.sage.network import layers_of
from graphmill.graph.aggregate import RowTransform
from graphmill.graph.csr import Graph
from graphmill.graph.diffusion import means_of, needed_by, nodes_in
from graphmill.graph.features import DiskFeatures, Features, chunk_rows, empty_rows
from graphmill.graph.ranges import Tiles
from graphmill.graph.row_copy import copy_all
from graphmill.graph.spill import spill_columns
from graphmill.runtime.arrays import Array, NodeIds, Rows, inverse
from graphmill.runtime.devices import Gpu
from graphmill.runtime.gpu import device_of, using
from graphmill.runtime.progress import Bar
from graphmill.runtime.threads import ahead


def _tiles(source: Features, rows: NodeIds, width: int) -> Iterator[Rows]:
    """Yield source[rows] in two reused buffers, read one ahead. `width` is that of the tiles' results."""
    step = chunk_rows(max(width, source.width))
    buffers = [empty_rows(min(step, len(rows)), source.width, source.dtype) for _ in range(2)]

    def read(at: int) -> Rows:
        wanted, buffer = rows[at : at + step], buffers[at // step % 2]
        source.take(wanted, buffer)
        return buffer[: len(wanted)]

    return ahead(map(read, range(0, len(rows), step)))


def _paired(tiles: Iterator[Rows], blocks: Iterable[Rows]) -> Iterator[tuple[Rows, Rows]]:
    """Yield equally long pieces of two streams of the same rows, which are cut at different places."""
    tile = np.empty((0, 0), np.float32)
    for block in blocks:
        while len(block):
            tile = tile if len(tile) else next(tiles)
            count = min(len(tile), len(block))
            yield tile[:count], block[:count]
            tile, block = tile[count:], block[count:]


class _Narrowing:
    """Rounds rows to a type, in one buffer."""

    def __init__(self, dtype: np.dtype[Any]) -> None:
        self._out = np.empty((0, 0), dtype)

    def __call__(self, rows: Rows) -> Rows:
        if rows.dtype == self._out.dtype:
            return rows
        if len(rows) > len(self._out):
            self._out = empty_rows(len(rows) * 9 // 8, rows.shape[1], self._out.dtype)
        copy_all(rows, self._out)
        return self._out[: len(rows)]


def _tensor(rows: Rows, like: Tensor) -> Tensor:
    return torch.from_numpy(rows).to(like)


class _Product:
    """Computes rows @ weight.T + bias in one buffer, since fresh memory costs as much again."""

    def __init__(self, fixed_point: bool, weight: Tensor, bias: Tensor | None = None) -> None:
        self._fixed_point, self._weight, self._bias = fixed_point, weight.contiguous(), bias
        self._out = weight.new_empty(0, len(weight))

    def __call__(self, rows: Rows | Tensor, relu: bool = False) -> Tensor:
        weight, bias = self._weight, self._bias
        if len(rows) > len(self._out):
            self._out = weight.new_empty(len(rows) * 9 // 8, len(weight))
        out = self._out[: len(rows)]
        if self._fixed_point:
            layer = MaskedLayer.whole(np.asarray(rows), len(weight))
            layer.forward(weight.numpy(), None if bias is None else bias.numpy(), out.numpy(), relu)
            return out
        torch.mm(torch.as_tensor(rows).to(weight), weight.T, out=out)
        out = out if bias is None else out.add_(bias)
        return out.relu_() if relu else out


@dataclass(frozen=True)
class _Input:
    """The rows that a layer reads, for nodes and for their neighbors. Node v is in row_of[v], or row v."""

    unaveraged: Features
    averaged: Features
    row_of: NodeIds | None = None
    mapping: RowTransform | None = None
    """The previous layer, if it is not stored but computed again from each row that is read."""
    self_is_multiplied: bool = False
    mean_is_multiplied: bool = False
    """Whether those rows have been through the layer's weights, with which a mean commutes."""

    @staticmethod
    def of(files: Sequence[Features], row_of: NodeIds | None = None) -> "_Input":
        """Read a stored layer: its outputs, or their two products with the next layer's weights."""
        return _Input(files[0], files[-1], row_of, None, len(files) > 1, len(files) > 1)


@dataclass(frozen=True)
class SageInference:
    graph: Graph
    rows: Features
    """The features, with or without their neighbor means beside them."""
    weights: Path
    scratch: Path
    memory: int
    gpu: Gpu | None = None
    """The GPU computes the products. The means follow the disk, and stay on the CPU."""
    exact: bool = False
    """Whether the layers' outputs stay float32, even if the features are float16."""

    @property
    def _fixed_point(self) -> bool:
        """Products are of 16-bit integers if the features are already that coarse."""
        return not self.gpu and self.rows.dtype == np.float16

    @property
    def _dtype(self) -> np.dtype[Any]:
        return np.dtype(np.float16 if self._fixed_point and not self.exact else np.float32)

    def _product(self, weight: Tensor, bias: Tensor | None = None) -> _Product:
        return _Product(self._fixed_point, weight, bias)

    def _write(
        self, tiles: Iterable[Tensor], count: int, ends: list[int], dtype: DTypeLike
    ) -> list[DiskFeatures]:
        rows = (tile.cpu().numpy() for tile in tiles)
        return spill_columns(rows, count, ends, dtype, self.scratch)

    def _layer(
        self, source: _Input, nodes: NodeIds, weight: Tensor, bias: Tensor
    ) -> Iterator[Tensor]:
        """Yield one layer's output for sorted `nodes`, before the ReLU."""
        self_weight, neighbor_weight = weight.chunk(2, 1)
        of_self, of_mean = self._product(self_weight, bias), self._product(neighbor_weight)
        row_of, mapping = source.row_of, source.mapping
        averaged, rest = mapping or source.averaged, (self.memory, self.scratch, mapping)
        as_stored, width = _Narrowing(averaged.dtype), max(len(bias), averaged.width)
        blocks = means_of(self.graph, nodes, source.averaged, row_of, *rest)
        pairs: Iterable[tuple[Rows, Rows]]
        if len(nodes) == len(source.unaveraged):
            step = chunk_rows(max(width, source.unaveraged.width))
            tiles = (tile for _, tile in source.unaveraged.scan(step))
            pairs = _paired(tiles, (means for _, means in blocks))
        else:  # a block's own rows are read between two blocks, since both may come from one file
            rows = ((ids if row_of is None else row_of[ids], means) for ids, means in blocks)
            pairs = chain.from_iterable(
                _paired(_tiles(source.unaveraged, ids, width), [means]) for ids, means in rows
            )
        for node_rows, mean in pairs:
            node_rows, mean = mapping.apply(node_rows) if mapping else node_rows, as_stored(mean)
            out = _tensor(node_rows, bias) if source.self_is_multiplied else of_self(node_rows)
            yield out.add_(_tensor(mean, bias) if source.mean_is_multiplied else of_mean(mean))

    def _first_layer(self, nodes: NodeIds, weight: Tensor, bias: Tensor) -> Iterator[Tensor]:
        rows, source = self.rows, _Input(self.rows, self.rows)
        if rows.width == weight.shape[1]:  # the means are there already
            product = self._product(weight, bias)
            return map(product, _tiles(rows, nodes, len(bias)))
        if len(bias) < rows.width:
            product = self._product(weight.chunk(2, 1)[1])
            chunks = (product(chunk) for _, chunk in rows.scan(chunk_rows(rows.width)))
            (averaged,) = self._write(chunks, len(rows), [0, len(bias)], self._dtype)
            source = _Input(rows, averaged, mean_is_multiplied=True)
        return self._layer(source, nodes, weight, bias)

    def _narrowest(self, tiles: Iterator[Tensor], weight: Tensor, bias: Tensor) -> Tiles:
        """Put a layer's outputs in the narrowest form that the next layer's `weight` allows."""
        width, ends = weight.shape[1] // 2, [0, len(bias), 2 * len(bias)]
        if ends[-1] <= width:
            padded_bias = torch.cat([bias, torch.zeros_like(bias)])
            tiles = map(self._product(torch.cat(weight.chunk(2, 1)), padded_bias), tiles)
        rows = (tile.cpu().numpy() for tile in tiles)
        return Tiles(rows, ends if ends[-1] <= width else [0, width], self._dtype)

    def _stored(self, tiles: Iterator[Tensor], mask: Array, weight: Tensor, bias: Tensor) -> _Input:
        """Store the `tiles` of the nodes in `mask`, for the next layer."""
        rows, ends, dtype = self._narrowest(tiles, weight, bias)
        files = spill_columns(rows, int(mask.sum()), ends, dtype, self.scratch)
        return _Input.of(files, None if mask.all() else inverse(nodes_in(mask), len(mask)))

    def _layers(self) -> list[tuple[Tensor, Tensor]]:
        saved = safetensors.torch.load(self.weights.read_bytes())
        return layers_of({name: each.to(device_of(self.gpu)) for name, each in saved.items()})

    def stored_layers(self) -> range:
        """Return the layers that `one_layer` must compute in turn. The first may need no storing."""
        layers = self._layers()
        return range(int(len(layers) > 1 and self._recomputed(layers) is not None), len(layers))

    def one_layer(self, layer: int, nodes: NodeIds, earlier: Sequence[Features]) -> Tiles:
        """Compute a layer for sorted `nodes`, from what this gave for all nodes in the layer before."""
        layers = self._layers()
        source = _Input.of(earlier) if earlier else self._recomputed(layers) if layer else None
        rest = nodes, *layers[layer]
        tiles = self._layer(source, *rest) if source else self._first_layer(*rest)
        if layer + 1 < len(layers):
            return self._narrowest((tile.relu_() for tile in tiles), *layers[layer + 1])
        return Tiles((tile.cpu().numpy() for tile in tiles), [0, len(layers[layer][1])], np.float32)

    def _recomputed(self, layers: list[tuple[Tensor, Tensor]]) -> _Input | None:
        """Return layer 1 as a function of rows, if it needs no neighbors and is over twice its input."""
        (weight, bias), rows = layers[0], self.rows
        stored = 4 * min(len(bias), 2 * len(layers[1][1]))
        if rows.width != weight.shape[1] or stored <= 2 * rows.dtype.itemsize * rows.width:
            return None
        product, as_stored = self._product(weight, bias), _Narrowing(self._dtype)

        def apply(tile: Rows) -> Rows:
            return as_stored(product(tile, relu=True).cpu().numpy())

        return _Input(rows, rows, None, RowTransform(len(bias), self._dtype, apply))

    def run(self, targets: NodeIds | None = None, embeddings: bool = False) -> Features:
        """Return the logits, or the last layer's input `embeddings`, of sorted `targets` or all nodes."""
        try:
            return self._run(targets, embeddings)
        except OverflowError:
            return replace(self, exact=True)._run(targets, embeddings)

    def _checked(self, tiles: Iterator[Tensor]) -> Iterator[Tensor]:
        """Raise OverflowError if an output is not finite, because a hidden value overflowed float16."""
        for tile in tiles:
            if self._dtype == np.float16 and not tile.sum().isfinite():
                raise OverflowError
            yield tile

    def _run(self, targets: NodeIds | None, embeddings: bool) -> Features:
        layers = self._layers()
        count = max(1, len(layers) - 1 if embeddings else len(layers))
        source = self._recomputed(layers) if count > 1 else None
        first = int(source is not None)
        masks = needed_by(self.graph, targets, count - first)
        total = sum(int(mask.sum()) for mask in masks)
        with using(self.gpu, exact=True), Bar("infer", total) as bar:

            def finished(tiles: Iterator[Tensor], last: bool) -> Iterator[Tensor]:
                for tile in tiles:
                    yield tile if last else tile.relu_()
                    bar.advance(len(tile))

            for layer, mask in enumerate(masks, first):
                rest = nodes_in(mask), *layers[layer]
                tiles = self._layer(source, *rest) if source else self._first_layer(*rest)
                tiles = finished(tiles, layer == len(layers) - 1)
                if layer + 1 < count:
                    source = self._stored(tiles, mask, *layers[layer + 1])
            shape = int(masks[-1].sum()), [0, len(layers[count - 1][1])]
            return self._write(self._checked(tiles), *shape, np.float32)[0]
