"""`graphmill doctor` shows what this machine offers, and checks each engine on its GPUs."""

import platform
from importlib import metadata

from graphmill.cli.flags import Json
from graphmill.cli.output import print_json, print_lines, progress_bars
from graphmill.runtime import devices, gpu_checks
from graphmill.runtime.engines import BUILT_IN
from graphmill.runtime.memory import default_budget, format_size
from graphmill.runtime.threads import thread_count
from graphmill.store.artifacts import Facts


def _gpus() -> tuple[list[Facts], str | None]:
    """Run each engine's check on each GPU, caching any pass. Return the GPUs, or why there is none."""
    try:
        sizes = devices.total_memory()
    except devices.DriverError as error:
        return [], str(error)
    found: list[Facts] = [
        {
            "number": number,
            "card": gpu_checks.card_of(number),
            "memory_bytes": size,
            "faults": {name: gpu_checks.fault_of(name, number, again=True) for name in BUILT_IN},
        }
        for number, size in enumerate(sizes)
        if size
    ]
    return found, None if found else f"This machine has {devices.why_no_gpu()}."


def doctor(*, json: Json = False) -> int:
    """Show what jobs may use here, and check each engine on each GPU against the CPU.

    The exit status is 1 if an engine fails its check. Having no GPU is not a failure.
    """
    with progress_bars():
        gpus, reason = _gpus()
    versions = {name: metadata.version(name) for name in ("graphmill", "torch", "prefect")}
    versions |= {"python": platform.python_version()}
    if json:
        machine = {"threads": thread_count(), "default_memory_bytes": default_budget()}
        print_json({"versions": versions, **machine, "gpus": gpus, "why_no_gpu": reason})
    else:
        lines = versions | {"threads": str(thread_count())}
        lines["memory"] = f"{format_size(default_budget())}, unless --memory is given"
        if reason:
            lines["device"] = f"Jobs use the CPU. {reason}"
        for gpu in gpus:
            lines[f"GPU {gpu['number']}"] = f"{gpu['card']}, {format_size(gpu['memory_bytes'])}"
            for name, fault in gpu["faults"].items():
                lines[f"{name} on GPU {gpu['number']}"] = fault or "agrees with the CPU"
        print_lines(lines)
    return int(any(fault for gpu in gpus for fault in gpu["faults"].values()))
