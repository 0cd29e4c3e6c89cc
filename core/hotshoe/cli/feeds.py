"""A model's inputs, from files or made up."""

from __future__ import annotations

import sys
import zipfile
from collections.abc import Sequence

import numpy as np

from hotshoe.errors import InputError
from hotshoe.signature import Array, TensorSpec

_USUAL_SIZE = 16


def read(path: str) -> Array | dict[str, Array]:
    try:
        loaded = np.load(path, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return loaded
        with loaded:
            return dict(loaded)
    except OSError as error:
        raise InputError(f"cannot read {path!r}: {error.strerror or error}") from None
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile):
        raise InputError(f"{path!r} is not a whole .npy or .npz file of numbers") from None


def _shapes(specs: Sequence[TensorSpec], settings: Sequence[str]) -> dict[str, list[int]]:
    names, shapes = [spec.name for spec in specs], {}
    for setting in settings:
        name, _, sizes = setting.rpartition("=")
        name = name or "".join(names[:1])
        parts = sizes.replace("x", ",").split(",")
        if name not in names or not all(part.strip().isdecimal() for part in parts):
            raise InputError(f"--shape {setting!r} is not like NAME=1,128 for one of {names}")
        shapes[name] = list(map(int, parts))
    return shapes


def _made_up(spec: TensorSpec, shape: Sequence[int]) -> Array:
    try:
        if spec.dtype.kind == "f":
            return np.random.default_rng(0).standard_normal(shape).astype(spec.dtype)
        # 1 is a sound value for a token, an index and a mask alike.
        return np.ones(shape, spec.dtype)
    except (MemoryError, ValueError):
        raise InputError(f"there is no memory for input {spec.name!r} of shape {shape}") from None


def gather(
    specs: Sequence[TensorSpec], files: Sequence[str], shapes: Sequence[str]
) -> tuple[list[Array], dict[str, Array]]:
    """The inputs by position and by name. With no files they are made up, and a notice says so."""
    if not files:
        return [], _make_up(specs, _shapes(specs, shapes))
    if shapes:
        raise InputError("--shape is for made-up inputs; a file has its own shape")
    given, named = [], {}
    for file in files:
        name = next((spec.name for spec in specs if file.startswith(f"{spec.name}=")), None)
        loaded = read(file if name is None else file[len(name) + 1 :])
        if isinstance(loaded, dict):
            named.update(loaded)
        elif name is None:
            given.append(loaded)
        else:
            named[name] = loaded
    return given, named


def _make_up(specs: Sequence[TensorSpec], shapes: dict[str, list[int]]) -> dict[str, Array]:
    # A shape that is given for one input settles the sizes that others share with it by name.
    sizes = {
        declared: size
        for spec in specs
        for declared, size in zip(spec.shape or (), shapes.get(spec.name, ()), strict=False)
        if isinstance(declared, str)
    }
    feed = {}
    for spec in specs:
        shape = shapes.get(spec.name) or [
            size
            if isinstance(size, int)
            else sizes.setdefault(size or f"{spec.name} {axis}", _USUAL_SIZE if axis else 1)
            for axis, size in enumerate(spec.shape or ())
        ]
        feed[spec.name] = _made_up(spec, shape)
    if feed:
        listed = ", ".join(f"{name!r} {list(array.shape)}" for name, array in feed.items())
        print(f"No inputs given; using seeded random floats and ones: {listed}", file=sys.stderr)
    return feed
