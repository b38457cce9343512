"""Running a trained network on a neighborhood that is in memory, which is sampled as `predict` would."""

import numpy as np
import safetensors.torch
import torch

from graphmill.engines.gnn.blueprint import blueprint_of
from graphmill.engines.gnn.facts import GnnModel
from graphmill.engines.gnn.inference import sampling_of
from graphmill.engines.gnn.probe import probe
from graphmill.engines.gnn.runner import CPU, Runner, seeded
from graphmill.graph.neighborhood import Fanout, LocalNetwork, Neighborhood
from graphmill.runtime.arrays import Rows
from graphmill.runtime.kernels.jit import random_key
from graphmill.sampling.epochs import PREDICT_STREAM
from graphmill.sampling.subgraph import Subgraph
from graphmill.training.loop import WEIGHTS


def local_network(model: GnnModel) -> LocalNetwork:
    blueprint, sampling = blueprint_of(model), sampling_of(model)
    runner, hops, is_whole = Runner(blueprint, 0), blueprint.hops, sampling.batches == "whole"
    runner.module.load_state_dict(safetensors.torch.load_file(model / WEIGHTS))
    runner.trimming = probe(
        blueprint, model.facts["settings"]["trimming"] != "none", False
    ).trimming

    def run(around: Neighborhood, rows: Rows) -> Rows:
        depths = around.hops * (not around.is_whole)  # in a whole graph every node is a seed
        sizes = np.bincount(depths, minlength=hops + 1).tolist()
        graph = Subgraph(around.offsets, around.sources, sizes)
        with torch.no_grad(), seeded(CPU, sampling.seed):
            return runner(rows, graph, around.degrees)[: around.within(0)].numpy()

    fanout = None
    if not is_whole and (most := sampling.fanouts[0]) >= 0:
        steps = (0 if sampling.reuse_neighbors else hop for hop in range(hops))
        fanout = Fanout(most, [random_key(sampling.seed, PREDICT_STREAM, x) for x in steps])
    # A user's network may look further than its layers suggest, as a normalization by degrees does.
    return LocalNetwork(hops, run, is_whole and blueprint.code.build is not None, fanout)
