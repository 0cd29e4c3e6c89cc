"""The Python half of `portable`. It takes every operator, and core/native/portable runs them.

Bundles hold these blobs. An operator's attributes never change; a new operator raises the version.
"""

from __future__ import annotations

from typing import Any

from hotshoe import native
from hotshoe.plugins import BackendSpec, Partition, Program, hookimpl

_NAME_BYTES = 24


@hookimpl
def hotshoe_backend() -> BackendSpec:
    return BackendSpec(native.LIBRARY, max_nodes=1, takes_symbols=True)


@hookimpl
def hotshoe_decline() -> None:
    return None


@hookimpl
def hotshoe_lower(partition: Partition) -> Program:
    (node,) = partition.nodes
    weights = [x for x in node.inputs if x.constant]
    places = {x: index for index, x in enumerate(partition.inputs)}
    places.update((x, -1 - index) for index, x in enumerate(weights))
    name = memoryview(node.op.encode().ljust(_NAME_BYTES, b"\0")).cast("q")
    words: list[Any] = [*name, len(node.inputs), *map(places.get, node.inputs)]
    for key, value in node.attrs.items():
        if key != "dtype":  # The output has that.
            words += value if isinstance(value, tuple) else (value,)
    return Program.from_words(words, weights)
