"""Parses `--shape [METHOD:][NAME=]SIZES` for every command."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from hotshoe.errors import InputError
from hotshoe.runtime.inputs import some
from hotshoe.signature import TensorSpec

InputsByMethod = Mapping[str, Sequence[TensorSpec]]


class ShapeFlag(NamedTuple):
    methods: Sequence[str]
    name: str
    shape: tuple[int, ...]


def split_method(text: str, methods: InputsByMethod) -> tuple[Sequence[str], str]:
    """Splits off a leading `METHOD:`. Without one, the text is for all methods."""
    name, colon, rest = text.partition(":")
    return ([name], rest) if colon and name in methods else ([*methods], text)


def parse_shape(text: str, methods: InputsByMethod) -> ShapeFlag:
    """Takes sizes as `1,128`, `1x128`, `[1, 128]` or `(128,)`, and none for a scalar."""
    # An input's own name may look as if it started with a method's.
    for chosen, rest in (([*methods], text), split_method(text, methods)):
        names = [*dict.fromkeys(spec.name for method in chosen for spec in methods[method])]
        name, _, listed = rest.rpartition("=")
        name, listed = name or "".join(names[:1]), listed.strip("[]() ")
        sizes = listed.removesuffix(",").replace("x", ",").split(",") if listed else []
        if name in names and all(size.strip().isdecimal() for size in sizes):
            return ShapeFlag(chosen, name, tuple(map(int, sizes)))
    known = some([*map(repr, names)])
    raise InputError(f"--shape {text!r} is not like NAME=1,128 for one of {known}")
