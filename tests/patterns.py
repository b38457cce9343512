"""Attention patterns as dense masks, and the transformers written plainly."""

import numpy as np
import torch
from torch.nn import functional

from graphmill.engines.transformer.kernels.pattern import TILE, KeyLists, Pattern
from graphmill.engines.transformer.weights import degree_codes
from graphmill.runtime.arrays import offsets_of


def pattern_of(mask, global_tokens=0):
    lists = KeyLists(offsets_of(mask.sum(1)), mask.nonzero()[1].astype(np.int32))
    return Pattern(lists, global_tokens, bool((mask == mask.T).all()))


def mask_of(pattern):
    """How many times each node attends to each."""
    times = np.zeros((pattern.nodes, pattern.nodes), int)
    for (offsets, ids), size in ((pattern.lists, 1), (pattern.tiles, TILE)):
        for i, j in zip(np.repeat(np.arange(len(offsets) - 1), np.diff(offsets)), ids, strict=True):
            times[i * size : (i + 1) * size, j * size : (j + 1) * size] += 1
    return times


def plain_attention(q, k, v, mask, bias=0):
    """q, k, v: (tokens, heads, depth)"""
    scores = torch.einsum("ihd,jhd->hij", q, k) / q.shape[2] ** 0.5 + bias
    shares = scores.masked_fill(~torch.as_tensor(mask), -torch.inf).softmax(2)
    return torch.einsum("hij,jhd->ihd", shares, v)


def plain_structure(mask, global_tokens):
    """Return the distances and the random-walk encoding, given who attends to whom."""
    steps, powers = mask / mask.sum(1, keepdims=True), range(5)
    walks = [np.linalg.matrix_power(steps, power) for power in powers]
    distances = np.pad(sum(each == 0 for each in walks[:4]), (0, global_tokens), constant_values=5)
    return distances, np.column_stack([each.diagonal() for each in walks[1:]]).astype(np.float32)


def plain_logits(weights, settings, features, edges):
    """On a whole undirected graph without self-loops, and without dropout."""
    nodes, before = len(features), settings["model"] == "graphormer"
    mask = np.zeros((nodes, nodes), bool)
    mask[tuple(edges.T)] = mask[tuple(edges.T[::-1])] = True
    degrees, bias, encoded = degree_codes(mask.sum(1)), 0, 0
    if settings["structural"]:
        distances, walks = plain_structure(
            mask | np.eye(nodes, dtype=bool), settings["global_tokens"]
        )
        encoded = torch.from_numpy(walks) @ weights["walks"]
        if settings["attention"] in ("full", "flash"):
            bias = weights["distances"][distances].permute(2, 0, 1)
    mask = np.pad(
        mask | np.eye(nodes, dtype=bool), (0, settings["global_tokens"]), constant_values=True
    )
    mask |= settings["attention"] in ("full", "flash")

    def linear(name, x):
        return functional.linear(x, weights[f"{name}.weight"], weights[f"{name}.bias"])

    def norm(name, x):
        return functional.layer_norm(
            x, x.shape[1:], weights[f"{name}.weight"], weights[f"{name}.bias"]
        )

    x = torch.cat(
        [
            linear("input", torch.as_tensor(features)) + weights["degrees"][degrees] + encoded,
            weights["global_tokens"],
        ]
    )
    for name in (f"layers.{i}" for i in range(settings["layers"])):
        source = norm(f"{name}.attention_norm", x) if before else x
        qkv = (
            linear(f"{name}.{each}", source).view(len(x), settings["heads"], -1)
            for each in ("query", "key", "value")
        )
        x = settings["residual"] * x + linear(
            f"{name}.out", plain_attention(*qkv, mask, bias).flatten(1)
        )
        if before:
            x = x + linear(
                f"{name}.narrow",
                functional.gelu(linear(f"{name}.widen", norm(f"{name}.feed_forward_norm", x))),
            )
        else:
            x = norm(f"{name}.attention_norm", x)
            x = norm(
                f"{name}.feed_forward_norm",
                x + linear(f"{name}.narrow", linear(f"{name}.widen", x).relu()),
            )
    return linear("classes", norm("norm", x) if before else x)[:nodes]
