"""How many CPUs this process can keep busy."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from contextlib import suppress


def _words(path: str) -> list[str]:
    with open(path, encoding="ascii") as file:
        return file.read().split()


def _quota(folder: str) -> float:
    """A cgroup's quota in CPUs, from the files of version 2 or of version 1."""
    for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
        with suppress(OSError, ValueError, ZeroDivisionError):
            allowed, period = (int(w) for name in names for w in _words(os.path.join(folder, name)))
            if allowed > 0:
                return allowed / period
    return math.inf


def _cgroup_folders(root: str) -> Iterator[str]:
    """This process's CPU cgroups and their ancestors: the quota of each one binds it."""
    with (
        suppress(OSError),
        open(f"{root}/proc/self/cgroup", encoding="utf-8", errors="replace") as file,
    ):
        for line in file:
            controllers, _, path = line.rstrip("\n").partition(":")[2].partition(":")
            if controllers and "cpu" not in controllers.split(","):
                continue
            # In a container the path may be the host's, and only the root of the mount exists.
            steps = [step for step in path.split("/") if step and step != ".."]
            for depth in range(len(steps) + 1):
                yield os.path.join(
                    f"{root}/sys/fs/cgroup", "cpu" if controllers else "", *steps[:depth]
                )


def usable_cpus(root: str = "") -> int:
    has_affinity = hasattr(os, "sched_getaffinity")
    allowed = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    # Rounded down: a thread that is throttled in mid-step holds up all the others.
    return max(1, int(min([allowed, *map(_quota, _cgroup_folders(root))])))
