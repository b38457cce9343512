"""Reads the memory limit and the CPU quota that Linux's control groups put on this process.

Slurm and systemd put a process in a nested group, and a limit on any group above it applies too.
Each function takes the file system's `root`, so that tests can give it a made-up tree.
"""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="surrogateescape")
    except OSError:
        return ""


def _unescaped(field: str) -> PurePosixPath:
    """Return a path from `mountinfo`, which writes a space or a backslash as an octal escape."""
    return PurePosixPath(re.sub(r"\\([0-7]{3})", lambda found: chr(int(found[1], 8)), field))


def _own_groups(root: Path, controller: str) -> dict[str, PurePosixPath]:
    """Return this process's group in each hierarchy, by the hierarchy's type of file system."""
    groups = {}
    for names, group in re.findall(r"^\d+:([^:]*):(.*)$", _read(root / "proc/self/cgroup"), re.M):
        if not names or controller in names.split(","):
            groups["cgroup" if names else "cgroup2"] = PurePosixPath(group)
    return groups


def _group_folders(root: Path, controller: str) -> Iterator[Path]:
    """Yield the folder of this process's group, and of every visible group above it."""
    groups = _own_groups(root, controller)
    pattern = r"^\S+ \S+ \S+ (\S+) (\S+) .* - (cgroup2?) \S* (\S+)$"
    mounts = re.findall(pattern, _read(root / "proc/self/mountinfo"), re.M)
    for top, mount_point, kind, options in mounts:
        if kind not in groups or (kind == "cgroup" and controller not in options.split(",")):
            continue
        folder = root / _unescaped(mount_point).relative_to("/")
        yield folder
        # A container mounts only its own part of the hierarchy, which starts at `top`.
        with suppress(ValueError):
            below = groups[kind].relative_to(_unescaped(top)).parts
            for name in () if ".." in below else below:
                folder /= name
                yield folder


def memory_limit(root: Path = Path("/")) -> int | None:
    """Return the tightest limit in bytes, or None if there is none."""
    values = []
    for folder in _group_folders(root, "memory"):
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
            values.append(_read(folder / name).strip())
        # Version 1 also reports the limits of the groups that a container cannot see.
        values += re.findall(r"hierarchical_memory_limit (\d+)", _read(folder / "memory.stat"))
    return min((int(each) for each in values if each.isdecimal()), default=None)


def cpu_quota(root: Path = Path("/")) -> int | None:
    """Return the tightest quota, rounded up to whole cores, or None if there is none."""
    quotas = []
    for folder in _group_folders(root, "cpu"):
        version_1 = (_read(folder / name) for name in ("cpu.cfs_quota_us", "cpu.cfs_period_us"))
        text = _read(folder / "cpu.max") or " ".join(version_1)
        if found := re.fullmatch(r"([1-9]\d*)\s+([1-9]\d*)\s*", text):
            quotas.append(math.ceil(int(found[1]) / int(found[2])))
    return min(quotas, default=None)
