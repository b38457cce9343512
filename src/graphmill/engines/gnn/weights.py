"""Loads saved weights into a network: a trained model's, or a parent's for a warm start."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import safetensors.torch
import torch

from graphmill.engines.gnn.blueprint import Blueprint, blueprint_of
from graphmill.engines.gnn.facts import GnnModel
from graphmill.engines.gnn.runner import CPU, Runner
from graphmill.training.loop import WEIGHTS
from graphmill.training.warm_start import OutputMap


def load_runner(model: GnnModel, device: torch.device = CPU) -> Runner:
    runner = Runner(blueprint_of(model), 0, device)
    runner.module.load_state_dict(safetensors.torch.load_file(model / WEIGHTS))
    return runner


def mismatch(blueprint: Blueprint, weights: Path) -> str | None:
    """Say how a network differs from the one that `weights` were saved from, if it does."""
    with safetensors.safe_open(weights, "pt") as file:
        saved = {name: list(file.get_slice(name).get_shape()) for name in file.keys()}  # noqa: SIM118
    state = Runner(blueprint, 0).module.state_dict()
    today = {name: list(value.shape) for name, value in state.items()}
    for name in sorted(saved | today):
        if saved.get(name) != today.get(name):
            before, now = saved.get(name, "absent"), today.get(name, "absent")
            return f"{name} was {before}, but is {now} in {blueprint.code.name}"
    return None


def continue_from(runner: Runner, weights: Path, outputs: OutputMap) -> None:
    """Load a parent's weights into `runner`, matching classes by name. A new class keeps its fresh weights.

    A tensor's axis belongs to the classes if it grows by one when the network gets one more.
    Any other tensor whose name or shape differs from the parent's also stays fresh, without an error.
    """
    blueprint, places = runner.blueprint, outputs.places
    saved, state = safetensors.torch.load_file(weights), runner.module.state_dict()
    wider = Runner(replace(blueprint, outputs=blueprint.outputs + 1), 0).module.state_dict()
    known, count = np.flatnonzero(places >= 0), len(places)
    for name in state.keys() & saved.keys():
        value, old, grown = state[name], saved[name], wider.get(name, state[name]).shape
        class_axes = [sizes == (count, count + 1) for sizes in zip(value.shape, grown, strict=True)]
        if any(class_axes):
            axes = list(zip(class_axes, map(np.arange, value.shape), strict=True))
            target = np.ix_(*(known if is_classes else whole for is_classes, whole in axes))
            source = np.ix_(*(places[known] if is_classes else whole for is_classes, whole in axes))
            with suppress(IndexError):  # another axis depends on the classes in some other way
                value[target] = old[source].to(value.device)
        elif old.shape == value.shape:
            value.copy_(old)
