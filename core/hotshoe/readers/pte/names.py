"""A .pte file has no names for inputs and outputs, but it keeps the keys of keywords and dicts."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

_MAPPINGS = ("builtins.dict", "collections.OrderedDict")


def _leaves(tree: Any, path: tuple[object, ...]) -> Iterator[str]:
    if tree["type"] is None:
        yield ".".join(map(str, path))
        return
    children = tree["children_spec"]
    is_keyed = tree["type"] in _MAPPINGS or tree["type"].startswith("transformers.")
    keys = json.loads(tree["context"]) if is_keyed else range(len(children))
    for key, child in zip(keys, children, strict=True):
        yield from _leaves(child, (*path, key) if is_keyed or path else ())


def names(structure: str, count: int, prefix: str) -> list[str]:
    """`structure` is PyTorch's pytree as JSON. A leaf without a key is named by its position."""
    numbered = [f"{prefix}_{index}" for index in range(count)]
    with suppress(ValueError, TypeError, LookupError, AttributeError, RecursionError):
        keys = zip(_leaves(json.loads(structure)[1], ()), numbered, strict=True)
        found = [key or fallback for key, fallback in keys]
        if len(set(found)) == count:
            return found
    return numbered
