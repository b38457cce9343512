"""The settings of neighbor sampling, which `train sage` and `train gnn` share, and their checks."""

from typing import Any

from graphmill.runtime.errors import InputError
from graphmill.runtime.memory import parse_size
from graphmill.runtime.settings import Check, at_least, check_settings, setting


def _are_fanouts(values: tuple[int, ...]) -> bool:
    in_range = (isinstance(value, int) and (value == -1 or 0 < value <= 1000) for value in values)
    return 0 < len(values) <= 8 and all(in_range)


def fanouts_setting() -> tuple[int, ...] | None:
    return setting(
        None,
        "Neighbors sampled at each hop, from the batch outward, such as 10,10,10; -1 takes all. "
        "Default: 25 a hop, or 10 on a large graph or with more than two layers.",
        Check(_are_fanouts, "one number for each layer, from 1 to 1000 or -1 for all neighbors"),
    )


def parts_setting() -> int | None:
    text = "Parts to cut the graph into. Default: parts of 16 to 512 nodes."
    return setting(None, text, at_least(1))


def trace_disk_setting() -> str:
    text = "Disk for cached traces. Epochs beyond it are sampled during training, just ahead."
    return setting("1GiB", text, speed_only=True)


def check_sampled_config(config: Any) -> None:
    """Check all settings of a config that has these. A job file's list of fan-outs becomes a tuple."""
    if config.fanouts is not None:
        object.__setattr__(config, "fanouts", tuple(config.fanouts))
    check_settings(config)
    parse_size(config.trace_disk, "--trace-disk")
    if config.layers and config.fanouts and len(config.fanouts) not in (1, config.layers):
        raise InputError(
            f"--fanouts has {len(config.fanouts)} numbers, but --layers is {config.layers}. "
            "Give one for each layer."
        )
