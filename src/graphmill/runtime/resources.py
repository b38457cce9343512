"""Declares the settings for where a job runs and what it may use: store, memory and devices."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from graphmill.runtime.addresses import is_bucket, without_password
from graphmill.runtime.errors import InputError
from graphmill.runtime.memory import Budget, default_budget, parse_size
from graphmill.runtime.settings import Check, check_settings, one_of, setting

_NUMBERS = Check(lambda values: len(values) > 0 and min(values) >= 0, "the GPUs' numbers, from 0")


def store_folder(named: str | Path | None) -> Path:
    return Path(named or os.environ.get("GRAPHMILL_STORE") or ".graphmill").expanduser().resolve()


def remote_address(named: str | None) -> str | None:
    named = named or os.environ.get("GRAPHMILL_REMOTE")
    if named and not is_bucket(named):
        raise InputError("--remote must be an address such as s3://BUCKET/PATH.")
    return str(without_password(named)).rstrip("/") if named else None


@dataclass(frozen=True, kw_only=True)
class Resources:
    """Where a job runs and what it may use."""

    store: Path | None = setting(
        None,
        "Folder for artifacts, models and run history. Default: $GRAPHMILL_STORE, or .graphmill.",
    )
    remote: str | None = setting(
        None,
        "An s3:// address that mirrors the store, for other machines. Default: $GRAPHMILL_REMOTE.",
    )
    memory: str | None = setting(
        None,
        "The most memory that the whole job may hold, such as 2GiB. Default: half of the machine's.",
    )
    device: Literal["auto", "cpu", "cuda"] = setting(
        "auto",
        "Where to compute. auto takes a GPU if it passes a check, and --memory has room for its libraries.",
        one_of("auto", "cpu", "cuda"),
    )
    gpus: tuple[int, ...] | None = setting(
        None, "The GPUs to choose from, such as 0,2. Default: all.", _NUMBERS
    )
    gpu_memory: str | None = setting(
        None,
        "The most that a job may hold on each GPU. Default: 70% of it, halved until that is free.",
    )
    precision: Literal["tf32", "bf16"] = setting(
        "tf32", "The precision of matrix products in training on a GPU.", one_of("tf32", "bf16")
    )

    def __post_init__(self) -> None:
        if self.gpus is not None:
            object.__setattr__(self, "gpus", tuple(self.gpus))
        check_settings(self)
        if self.remote:
            remote_address(self.remote)
        for name, size in (("--memory", self.memory), ("--gpu-memory", self.gpu_memory)):
            if size is not None:
                parse_size(size, name)


def budget_of(resources: Resources, fixed: int) -> Budget:
    named = resources.memory
    return Budget(default_budget() if named is None else parse_size(named, "--memory"), fixed)
