"""The machine's peak rate of fused multiply-adds."""

from __future__ import annotations

import ctypes
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from hotshoe.toolchain import cached_library, choose_isa
from hotshoe_jit.codegen import build_options

_ROUNDS = 10_000_000
_TRIES = 15


def peak_flops(threads: int) -> float:
    """Each second, with that many threads at once: the best of a few tries."""
    source = Path(__file__).with_suffix(".c")
    spin = ctypes.CDLL(cached_library("peak", [source], build_options(choose_isa()))).spin
    spin.restype = ctypes.c_int64

    def work(_: int) -> int:
        return int(spin(ctypes.c_int64(_ROUNDS), ctypes.byref(ctypes.c_float(0.5))))

    rates = []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(_TRIES):
            start = time.perf_counter()
            flops = sum(pool.map(work, range(threads)))
            rates.append(flops / (time.perf_counter() - start))
    return max(rates)
