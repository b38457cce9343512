"""The settings that `train sage` and `train gnn` share. `graph/defaults.py` works out their defaults."""

from graphmill.runtime.ranges import Around
from graphmill.runtime.settings import FRACTION, POSITIVE, SEED, at_least, setting


def epochs_setting() -> int | None:
    text = "The most epochs. Default: about 400 steps' worth, from 10 to 200."
    return setting(None, text, at_least(1))


def patience_setting() -> int | None:
    text = (
        "Stop after this many epochs without a better validation score; 0 never stops early. "
        "Default: about 200 steps' worth, from 5 to 100."
    )
    return setting(None, text, at_least(0))


def learning_rate_setting() -> float | None:
    text = "Adam's step size. Default: 0.01, or 0.003 on a large graph."
    return setting(None, text, POSITIVE, tuned=Around(4))


def weight_decay_setting() -> float | None:
    text = (
        "L2 penalty. Default: 1 / training nodes up to 0.01, times features / 1,000 (from 1 to 4)."
    )
    return setting(None, text, at_least(0), tuned=Around(10))


def label_smoothing_setting() -> float | None:
    text = (
        "Share of each label spread over all classes. "
        "Default: 0; with few labels, classes / 30, up to 0.2."
    )
    return setting(None, text, FRACTION)


def seed_setting() -> int:
    return setting(0, "Seed of the weights, the batches, sampling and dropout.", SEED)
