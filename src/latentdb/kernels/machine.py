"""The cores and the memory that this process may use, within its container's limits.

Linux sets those on control groups. A limit on any group above the process's own binds it too.
"""

import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

MEMBERSHIP, GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def _words(file: Path) -> list[str]:
    """Empty where the system has no such file."""
    try:
        return file.read_text().split()
    except OSError:
        return []


def _groups(controller: str) -> Iterator[Path]:
    """Version 1 has a tree for each controller, and version 2 one tree for all. A container may
    see only its own group, as the root."""
    for line in _words(MEMBERSHIP):
        controllers, _, path = line.partition(":")[2].partition(":/")
        if not controllers or controller in controllers.split(","):
            own = PurePosixPath(path)
            yield from (GROUPS / controllers / group for group in (own, *own.parents))


def _numbers(group: Path, *files: str) -> list[int]:
    """No limit is spelt `max` or -1, which are left out."""
    return [int(word) for file in files for word in _words(group / file) if word.isdigit()]


def cores() -> int:
    found = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    counts = [found or 1]
    for group in _groups("cpu"):
        match _numbers(group, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case quota, period:
                counts.append(math.ceil(quota / period))
    return min(counts)


def free_memory() -> int:
    """In bytes. A group's usage includes cached files, which give way when memory is wanted."""
    import psutil

    sizes = [psutil.virtual_memory().available]
    files = "memory.max", "memory.current", "memory.limit_in_bytes", "memory.usage_in_bytes"
    for group in _groups("memory"):
        match _numbers(group, *files):
            case limit, used:
                words = _words(group / "memory.stat")
                usage = dict(zip(words[::2], map(int, words[1::2]), strict=True))
                cached = sum(
                    usage.get(f"total_{name}", usage.get(name, 0))
                    for name in ("active_file", "inactive_file")
                )
                sizes.append(max(0, limit - used + cached))
    return min(sizes)
