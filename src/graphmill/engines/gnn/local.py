"""Runs a trained network on one neighborhood in memory, sampled as `predict` would, for live answers."""

import numpy as np
import torch

from graphmill.engines.gnn.facts import GnnModel
from graphmill.engines.gnn.inference import sampling_of
from graphmill.engines.gnn.probe import probe
from graphmill.engines.gnn.runner import CPU, seeded
from graphmill.engines.gnn.weights import load_runner
from graphmill.graph.neighborhood import Fanout, LocalNetwork, Neighborhood
from graphmill.runtime.arrays import Rows
from graphmill.runtime.kernels.jit import random_key
from graphmill.sampling.epochs import PREDICT_STREAM
from graphmill.sampling.subgraph import Subgraph


def local_network(model: GnnModel) -> LocalNetwork:
    runner, sampling = load_runner(model), sampling_of(model)
    blueprint, hops = runner.blueprint, runner.blueprint.hops
    is_whole = sampling.batches == "whole"
    was_trimmed = model.facts["settings"]["trimming"] != "none"
    runner.trimming = probe(blueprint, was_trimmed, training=False).trimming

    def run(around: Neighborhood, rows: Rows) -> Rows:
        # In a whole graph, every node is a seed.
        depths = np.zeros_like(around.hops) if around.is_whole else around.hops
        sizes = np.bincount(depths, minlength=hops + 1).tolist()
        graph = Subgraph(around.offsets, around.sources, sizes)
        with torch.no_grad(), seeded(CPU, sampling.seed):
            return runner(rows, graph, around.degrees)[: around.within(0)].numpy()

    fanout = None
    if not is_whole and sampling.fanouts[0] >= 0:
        steps = (0 if sampling.reuse_neighbors else hop for hop in range(hops))
        keys = [random_key(sampling.seed, PREDICT_STREAM, step) for step in steps]
        fanout = Fanout(sampling.fanouts[0], keys)
    # A user's network may look further than its layers suggest, as a normalization by degrees does.
    return LocalNetwork(hops, run, is_whole and blueprint.code.build is not None, fanout)
