"""The .pte fixtures, and the calls that tests/fixtures/pte/export.py recorded with them."""

from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np

FILES = Path(__file__).parents[1] / "fixtures/pte/files"


class Call(NamedTuple):
    method: str
    inputs: list
    outputs: list


def path(name):
    return FILES / f"{name}.pte"


def calls(name):
    """Those of "cnn" serve "cnn.xnnpack" too."""
    found = defaultdict(lambda: {"in": [], "out": []})
    with np.load(FILES / f"{name.partition('.')[0]}.npz") as arrays:
        for key, array in arrays.items():
            number, method, kind, _ = key.split()
            found[number, method][kind].append(array)
    return [Call(method, *both.values()) for (_, method), both in found.items()]


def assert_replays(module, name, tolerance=1e-5):
    """`tolerance` is a share of the largest value of each output."""
    for method, inputs, expected in calls(name):
        results = module.method(method)(*inputs)
        for (key, result), wanted in zip(results.items(), expected, strict=True):
            assert (result.dtype, result.shape) == (wanted.dtype, wanted.shape), key
            largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
            allowed = tolerance * largest if wanted.dtype.kind == "f" else 0
            np.testing.assert_allclose(result, wanted, rtol=0, atol=allowed, err_msg=key)
