"""Counts the CPUs that this process can keep busy."""

import os

from hotshoe.cgroups import cpu_quota


def usable_cpus(root: str = "") -> int:
    has_affinity = hasattr(os, "sched_getaffinity")
    allowed = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    # The quota is rounded down, since one throttled thread holds up all the others.
    return max(1, int(min(allowed, cpu_quota(root))))
