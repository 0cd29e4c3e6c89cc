"""How a converter is declared and called.

A converter's parameters are those of its operator's schema, less the outputs, and their
annotations are checked against what the file passes. It may also ask, by keyword, for `dtype` (the
type of its first result), `count` (of its results) and `context`.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from types import UnionType
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

import numpy as np

from hotshoe.errors import ModelError
from hotshoe.graph import Node, build, constant, fold
from hotshoe.graph.bindings import Bindings
from hotshoe.graph.node import cast
from hotshoe.graph.sizes import Size
from hotshoe.readers.composites.selection import with_count
from hotshoe.signature import DType

Dim = int | Size


@dataclass(frozen=True, eq=False)
class Item:
    """Stands for `tensor.item() + offset`. As a tensor, it needs no plan for each value."""

    tensor: Node
    offset: Dim = 0


Scalar = bool | int | float | Size | Item
Operand = Node | Scalar


@dataclass
class Context:
    bindings: Bindings
    ranges: dict[Node, tuple[Node, int]] = field(default_factory=dict)
    """Maps dynamic quantization's scales to their tensor and the first axis that they span."""
    kept: list[Node] = field(default_factory=list)
    """The results that the current instruction has made with `counted`. They outlast a break."""
    kept_used: int = 0

    def counted(self, make: Callable[[], Node]) -> tuple[Node, Dim]:
        """Gives a padded result and its count. After the break, the result is not made again."""
        if self.kept_used == len(self.kept):
            self.kept += with_count(make())
        padded, count = self.kept[self.kept_used : self.kept_used + 2]
        self.kept_used += 2
        return padded, self.bindings.known(count, can_break=True).item()

    def concrete(self, value: Any) -> Any:
        """Gives an item's value, which makes it a shape input, if need be after a break."""
        if not isinstance(value, Item):
            return value
        number = self.bindings.known(value.tensor, can_break=True).item()
        return number if isinstance(number, bool) else number + value.offset


def as_tensor(value: Operand, dtype: DType) -> Node:
    if isinstance(value, Item):
        value = (
            value.tensor
            if value.tensor.dtype.kind != "i"
            else value.tensor + build.sizes([value.offset], ())
        )
    if isinstance(value, Size):
        value = build.sizes([value], ())
    if isinstance(value, Node):
        return fold(cast(value, dtype))
    with np.errstate(all="ignore"):
        return constant(np.asarray(value).astype(dtype))


def at_least_1d(x: Node) -> Node:
    """PyTorch lets axes 0 and -1 name the one element of a tensor without axes."""
    return build.with_rank(x, 1)


def along_axis(function: Callable[[Node, int], Node], x: Node, axis: int) -> Node:
    """Applies a function that keeps the shape, also to a tensor without axes."""
    vector = at_least_1d(x)
    return build.reshape(function(vector, build.axis_of(axis, vector.rank)), x.shape)


def _coerced(value: Any, annotation: Any, context: Context) -> Any:
    options = get_args(annotation) if isinstance(annotation, UnionType) else (annotation,)
    if type(value) in options or object in options:
        return value
    if isinstance(value, Item):
        return _coerced(context.concrete(value), annotation, context)
    for option in options:
        if isinstance(value, list) and get_origin(option) is list:
            return [_coerced(each, get_args(option)[0], context) for each in value]
        if option in (int, float) and isinstance(value, int | Size):
            return option(int(value))
    raise ModelError(f"it is given a {type(value).__name__} where it takes another type")


@dataclass(frozen=True)
class Converter:
    function: Callable[..., Any]
    updates: tuple[int, ...]
    """The operator changes these arguments. Their new values come before its results."""
    is_in_place: bool
    """The operator returns its first argument."""
    is_view: bool
    """The operator's result has no memory of its own."""

    @cached_property
    def _parameters(self) -> tuple[list[Any], list[str]]:
        hints, every = get_type_hints(self.function), inspect.signature(self.function).parameters
        keywords = [name for name, each in every.items() if each.kind == each.KEYWORD_ONLY]
        return [hints[name] for name in every if name not in keywords], keywords

    @property
    def argument_count(self) -> int:
        return len(self._parameters[0])

    def __call__(
        self, context: Context, given: Sequence[Any], dtype: DType, count: int
    ) -> list[Any]:
        annotations, keywords = self._parameters
        arguments = [_coerced(*pair, context) for pair in zip(given, annotations, strict=True)]
        offered = {"context": context, "dtype": dtype, "count": count}
        result = self.function(*arguments, **{name: offered[name] for name in keywords})
        return result if isinstance(result, list) else [result]


CONVERTERS: dict[str, Converter] = {}

_Function = TypeVar("_Function", bound=Callable[..., Any])


def converts(
    names: str, namespace: str = "aten", updates: tuple[int, ...] = ()
) -> Callable[[_Function], _Function]:
    """Registers a converter. `names` lists operators with their overloads, separated by spaces."""

    def register(function: _Function) -> _Function:
        for name in names.split():
            is_in_place = name.endswith("_")
            changed = (0,) if is_in_place else updates
            CONVERTERS[f"{namespace}::{name}"] = Converter(
                function, changed, is_in_place, name.startswith("et_view")
            )
        return function

    return register
