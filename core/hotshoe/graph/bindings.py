"""Ties the symbols of a graph to the inputs of a call."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

import numpy as np

from hotshoe.errors import UnsupportedError
from hotshoe.graph.folding import evaluate, is_costly
from hotshoe.graph.node import Node
from hotshoe.graph.sizes import Dim, SizeTable, hint
from hotshoe.signature import Array, TensorSpec, ValuesNeededError

Shapes = Sequence[tuple[int, ...]]

_LARGEST_SHAPE_INPUT = 64
_LARGEST_KNOWN = 1 << 20
_MOST_KNOWN = 1 << 24


class Bindings:
    """Makes a graph's input nodes from a first call, and finds the sizes of each later one.

    A small input whose values decide a shape is a shape input: those values count as sizes.
    """

    def __init__(
        self,
        specs: Sequence[TensorSpec],
        shapes: Shapes,
        arrays: Sequence[Array] | None,
        *,
        traces_guards: bool = False,
    ) -> None:
        self.sizes = SizeTable(traces_guards=traces_guards)
        self._ranks = [len(shape) for shape in shapes]
        self._arrays = arrays
        self._symbol_axes: list[tuple[int, int]] = []
        self._known: dict[Node, Array] = {}
        self._known_count = 0
        self.shape_inputs: dict[int, bytes | None] = {}
        """By an input's index: the bytes that it must keep, or None if its values are symbols."""
        named: dict[object, Dim] = {}
        self.inputs = []
        for index, (spec, shape) in enumerate(zip(specs, shapes, strict=True)):
            dims: list[Dim] = []
            for axis, size in enumerate(shape):
                declared = spec.shape[axis] if spec.shape else None
                name = declared if isinstance(declared, str) else (index, axis)
                if not isinstance(declared, int) and name not in named:
                    label = declared or f"{spec.name}.shape[{axis}]"
                    named[name] = self.sizes.symbol(size, label)
                    self._symbol_axes.append((index, axis))
                dims.append(named.get(name, size))
            self.inputs.append(Node("input", (), {}, spec.dtype, tuple(dims), spec.name))

    def known(self, wanted: Node) -> Array:
        """Computes a tensor that decides a shape. Its integers may be `Size` objects."""
        stack = [wanted]
        while stack:
            node = stack[-1]
            if pending := [x for x in node.inputs if x not in self._known]:
                stack += pending
            elif stack.pop() not in self._known:
                self._known[node] = self._compute(node)
        return self._known[wanted]

    def spend(self, count: int) -> None:
        """Counts values that are computed while the model is read, and raises past the limit."""
        self._known_count += count
        if self._known_count > _MOST_KNOWN:
            raise UnsupportedError(f"shapes that take more than {_MOST_KNOWN:,} values to compute")

    def _compute(self, node: Node) -> Array:
        count = prod(map(hint, node.shape))
        self.spend(count if node.op != "input" else 0)
        if node.constant:
            return node.constant.array()
        if node.op == "input" and count <= _LARGEST_SHAPE_INPUT:
            return self._values_of_input(node)
        if node.op == "input" or count > _LARGEST_KNOWN or is_costly(node):
            raise UnsupportedError(f"a shape that depends on the data in {node.name!r}")
        return evaluate(node, [self._known[x] for x in node.inputs])

    def _values_of_input(self, node: Node) -> Array:
        if self._arrays is None:
            raise ValuesNeededError
        index = self.inputs.index(node)
        array = self._arrays[index].reshape([int(size) for size in node.shape])
        if array.dtype.kind != "i":
            self.shape_inputs[index] = array.tobytes()
            return array.copy()
        self.shape_inputs[index] = None
        values = enumerate(array.ravel().tolist())
        symbols = [self.sizes.symbol(value, f"{node.name}[{i}]") for i, value in values]
        return np.array(symbols, object).reshape(array.shape)

    def finish(self) -> None:
        """Lets go of the first call's inputs, once the graph is built."""
        self._arrays = None
        self._known.clear()

    def first_values(self) -> list[int]:
        """Gives the value of every size in the first call."""
        return self.sizes.hints()

    def values(self, shapes: Shapes, arrays: Sequence[Array] | None) -> list[int] | None:
        """Gives the value of every size in a call, or None if the graph does not hold for it."""
        if [len(shape) for shape in shapes] != self._ranks:
            return None
        symbols = [shapes[index][axis] for index, axis in self._symbol_axes]
        for index, fixed in self.shape_inputs.items():
            if arrays is None or arrays[index].shape != tuple(map(hint, self.inputs[index].shape)):
                return None
            if fixed is None:
                symbols += arrays[index].ravel().tolist()
            elif fixed != arrays[index].tobytes():
                return None
        return self.sizes.evaluate(symbols)
