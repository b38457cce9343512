"""Where a job runs and what it may use."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from graphmill.runtime.errors import InputError
from graphmill.runtime.memory import Budget, default_budget, parse_size
from graphmill.runtime.settings import check_settings, one_of, setting


def store_folder(named: str | Path | None) -> Path:
    return Path(named or os.environ.get("GRAPHMILL_STORE") or ".graphmill").expanduser().resolve()


@dataclass(frozen=True, kw_only=True)
class Resources:
    """Where a job runs and what it may use."""

    store: Path | None = setting(
        None,
        "Folder for artifacts, models and run history. Default: $GRAPHMILL_STORE, or .graphmill.",
    )
    memory: str | None = setting(
        None,
        "The most memory that the whole job may hold, such as 2GiB. Default: half of the machine's.",
    )
    device: Literal["auto", "cpu", "cuda"] = setting(
        "auto", "Where to compute. Only the CPU is supported so far.", one_of("auto", "cpu", "cuda")
    )

    def __post_init__(self) -> None:
        check_settings(self)
        if self.memory is not None:
            parse_size(self.memory, "--memory")
        if self.device == "cuda":
            raise InputError("--device cuda: graphmill has no GPU path yet. Use --device cpu.")


def budget_of(resources: Resources, fixed: int) -> Budget:
    named = resources.memory
    return Budget(default_budget() if named is None else parse_size(named, "--memory"), fixed)
