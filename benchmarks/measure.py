"""Run a command and measure it from outside: wall time, peak memory and bytes read from disk.

Memory is the proportional set size summed over the command and all its descendants, so mapped
files count while they are resident. Files under the cold folders are dropped from the page cache
twice a second: on a machine with spare memory, an out-of-core run is otherwise served from it.
Linux only.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import psutil


def _memory(process: psutil.Process) -> int:
    total = 0
    with suppress(psutil.Error):
        for each in (process, *process.children(recursive=True)):
            with suppress(psutil.Error):
                total += each.memory_full_info().pss
    return total


def evict(folders: Sequence[Path]) -> None:
    for folder in folders:
        for root, _, names in os.walk(folder):
            for name in names:
                with suppress(OSError), open(os.path.join(root, name), "rb") as file:
                    if os.fstat(file.fileno()).st_size > 2**20:
                        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _blocks_read() -> int:
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_inblock


def measure(command: Sequence[object], cold: Sequence[Path] = (), **environment: str) -> dict:
    """The JSON object that the command prints, with the measurements under "outside"."""
    evict(cold)
    began, start, blocks, peak = time.time(), time.perf_counter(), _blocks_read(), 0
    with tempfile.TemporaryFile() as output:
        process = psutil.Popen(list(map(str, command)), stdout=output, env=os.environ | environment)
        while process.poll() is None:
            peak = max(peak, _memory(process))
            evict(cold)
            with suppress(subprocess.TimeoutExpired):
                process.communicate(timeout=0.5)
        if process.returncode:
            sys.exit(f"{command} ended with status {process.returncode}")
        seconds = time.perf_counter() - start
        output.seek(0)
        result = json.loads(output.read().splitlines()[-1])
    read = 512 * (_blocks_read() - blocks)
    outside = {"began": began, "seconds": seconds, "peak_bytes": peak, "disk_read_bytes": read}
    return result | {"outside": outside}
