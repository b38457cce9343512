"""Rehearses GraphSAGE, a network of PyG, a transformer and quantization."""

from collections.abc import Iterable
from contextlib import closing
from itertools import islice
from typing import Any

import numpy as np
import safetensors.numpy

from graphmill.engines.quantize.codebooks import Codebooks, fit_to_sample
from graphmill.engines.quantize.config import Scheme
from graphmill.engines.quantize.encoding import CODES, encode_range
from graphmill.engines.quantize.stages import coder_on
from graphmill.engines.sage import plan as sage_plan
from graphmill.engines.sage.config import SageConfig
from graphmill.engines.sage.inference import SageInference
from graphmill.engines.sage.prepared import Prepared, SageInputs
from graphmill.engines.sage.trainer import SageTrainer
from graphmill.engines.transformer import plan as transformer_plan
from graphmill.engines.transformer.config import TransformerConfig
from graphmill.engines.transformer.inference import infer
from graphmill.engines.transformer.replica import Replica, TransformerInputs, start_optimizer
from graphmill.graph.csr import Graph
from graphmill.graph.facts import FEATURES
from graphmill.graph.features import DiskFeatures, Features, JoinedFeatures, all_rows
from graphmill.graph.stages import sequences_stage
from graphmill.rehearsal.figures import Figures, Setting, adam_figures, copy_of, made, saved
from graphmill.rehearsal.graphs import planted_graph
from graphmill.runtime.arrays import Array
from graphmill.runtime.gpu import using
from graphmill.runtime.memory import GIB, Budget
from graphmill.sampling.plan import CacheRoom
from graphmill.store.artifacts import Artifact, Draft, Facts
from graphmill.training.data_parallel import Trainer
from graphmill.training.loop import WEIGHTS, Epoch
from graphmill.workers.rank import WorkerRank

AMPLE = Budget(64 * GIB, 0)
RATE = 0.002
"""Steps are small, so that the devices' rounding errors do not grow from one to the next."""


def losses_of(epochs: Iterable[Epoch]) -> list[float]:
    return [loss for each in epochs for loss in (each.loss, each.valid_loss) if loss is not None]


def run_epochs(
    trainer: Trainer, count: int
) -> tuple[list[float], dict[str, Array], dict[str, Array]]:
    """Return the losses of some epochs, and the trainer's state before and after them."""
    before, done = copy_of(trainer.state), list[Epoch]()
    with closing(trainer.epochs(done, lambda _: None)) as epochs:
        for epoch in islice(epochs, count):
            done.append(epoch)
    return losses_of(done), before, copy_of(trainer.state)


def _model(setting: Setting, state: dict[str, Array], facts: Any = None) -> Artifact[Any]:
    def write(draft: Draft) -> Any:
        weights = {name: each for name, each in state.items() if not name.startswith("optimizer/")}
        safetensors.numpy.save_file(weights, draft / WEIGHTS)
        return facts

    return made(setting.store, "model", write)


def sage(setting: Setting, on_disk: bool, **settings: Any) -> Figures:
    """A third of the rows lie on the GPU. The rest are pinned, or half of them stay `on_disk`.

    There are 24 steps, so that each lane replays its recorded step while either stream is stalled.
    """
    graph, gpu = planted_graph(setting), setting.gpu
    sizes: Facts = {
        "hidden": 16,
        "epochs": 2,
        "batch_size": -(-graph.size.train // 12),
        "fanouts": (3,),
    }
    config = SageConfig(**sizes | settings, learning_rate=RATE, shared_masks=False)
    plan, third = sage_plan.make_plan(config, graph.size), setting.size // 3
    row_bytes, means = plan.row_bytes(graph.size.width), None
    rows: Features = graph.features()
    if config.neighbor_means:
        rows = JoinedFeatures([rows, DiskFeatures((means := graph.means) / FEATURES)])
    # The embedding cache's share is the same on both devices, since it changes the batches.
    total, alpha = (third if on_disk else 8 * setting.size) * row_bytes, config.alpha or 0.0
    room = CacheRoom(total, row_bytes, 4 * plan.learning.hidden + 8, alpha, third if gpu else 0)
    samples = graph.samples(plan.sampling, room, plan.learning.epochs)
    prepared, batches = Prepared(graph.layout, graph.rows, means), (samples.profile, samples.traces)
    inputs = SageInputs(prepared, samples.sampler, graph.labels, *batches, graph.objective, None)
    with setting.store.scratch() as scratch:
        with using(gpu):
            trainer = SageTrainer(inputs, rows, plan, scratch, WorkerRank(gpu=gpu))
            losses, before, after = run_epochs(trainer, plan.learning.epochs)
        weights, lists = _model(setting, after) / WEIGHTS, Graph(graph.layout.path)
        logits = SageInference(lists, rows, weights, scratch, graph.memory, gpu).run(None, False)
        return adam_figures(losses, before, after, all_rows(logits))


def gnn(setting: Setting, network: str, is_sampled: bool, dropout: float = 0.0) -> Figures:
    """torch draws other dropout masks on each device, so only a run without them can be compared."""
    from graphmill.engines.gnn.config import GnnConfig
    from graphmill.engines.gnn.inference import GnnInference
    from graphmill.engines.gnn.plan import GnnInputs, make_plan
    from graphmill.engines.gnn.trainer import GnnTrainer

    graph, gpu, epochs = planted_graph(setting), setting.gpu, 2 if is_sampled else 6
    config = GnnConfig(
        network=network,
        hidden=16,
        dropout=dropout,
        epochs=epochs,
        learning_rate=RATE,
        batch_size=graph.size.train // 4 if is_sampled else None,
    )
    plan, samples = make_plan(config, graph.size, AMPLE, None, int, "a rehearsal"), None
    if is_sampled:  # Two thirds of the rows stay on disk.
        room = CacheRoom(setting.size // 3 * plan.cache.row_bytes, plan.cache.row_bytes)
        samples = graph.samples(plan.sampling, room, epochs)
    labelled = graph.labels, graph.labels, graph.objective
    inputs = GnnInputs(graph.layout, graph.rows, *labelled, None, samples)
    with setting.store.scratch() as scratch:
        trainer = GnnTrainer(inputs, graph.features(), plan, scratch, WorkerRank(gpu=gpu))
        losses, before, after = run_epochs(trainer, epochs)
    model, lists = _model(setting, after, plan.facts()), Graph(graph.layout.path)
    inference = GnnInference(model, lists, graph.features(), graph.layout, graph.memory, gpu)
    return adam_figures(losses, before, after, np.concatenate([*inference.run(None, False)]))


def transformer(setting: Setting, **settings: Any) -> Figures:
    graph, gpu, store = planted_graph(setting, 2), setting.gpu, setting.store
    sizes: Facts = {"hidden": 16, "heads": 2, "layers": 1, "epochs": 2, "consistency": 0.0}
    config = TransformerConfig(**sizes | settings, learning_rate=RATE)
    plan = transformer_plan.make_plan(config, graph.size, 1, AMPLE)
    sequences = store.run(sequences_stage(graph.edges, graph.parts, 1))
    labelled = graph.labels, graph.labels, graph.features, graph.objective
    inputs = TransformerInputs(sequences, graph.layout, *labelled)
    weights, adam = start_optimizer(plan, 1)
    before = after = copy_of(weights | adam.state)
    epochs = []
    with using(gpu):
        replica = Replica(WorkerRank(gpu=gpu), inputs, plan, 1)
        for number in range(plan.learning.epochs):
            epoch, after = replica.run_epoch(lambda _: None, number, config.beta, after)
            epochs.append(epoch)
    file = _model(setting, {name: after[name] for name in weights}) / WEIGHTS
    tiles = infer(plan.shape, file, sequences, graph.layout, graph.features(), None, False, gpu)
    return adam_figures(losses_of(epochs), before, after, np.concatenate([*tiles]))


def quantize(setting: Setting) -> Figures:
    """Fit a codebook to each chunk of rows, and encode the rows with codebooks that the CPU has fitted."""
    store, count = setting.store, 4 * setting.size
    x = np.random.default_rng(0).normal(size=(count, 8)).astype(np.float32)
    rows = DiskFeatures(saved(store, "x", x=x) / "x.npy")

    def encoded(scheme: Scheme, books: Codebooks | None) -> Artifact[Any]:
        with coder_on(setting.gpu, scheme) as coder:
            return made(
                store,
                scheme.codebook,
                lambda draft: encode_range(rows, 0, count, scheme, books, draft, coder),
            )

    chunks, shared = (Scheme(8, 4, 4, x, count // 2, False, 3, 2, 0) for x in ("chunk", "position"))
    both = encoded(chunks, None), encoded(shared, fit_to_sample(x, shared, None))
    errors = np.array([each.facts["squared_error"] for each in both])
    return Figures([errors], predictions=[np.load(both[1] / CODES).astype(float)])
