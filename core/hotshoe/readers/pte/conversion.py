"""Walks a method's instructions with the sizes of a call, and builds the graph."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from hotshoe.errors import ModelError, UnsupportedError
from hotshoe.graph import Graph, Node, build, constant, fold
from hotshoe.graph.bindings import Bindings, DataNeededError
from hotshoe.graph.node import cast
from hotshoe.graph.ops.definition import F32, ShapeError, require
from hotshoe.graph.regions import leave
from hotshoe.graph.sizes import Dim, hint, product
from hotshoe.readers.pte import schema
from hotshoe.readers.pte.breaks import Packed, packed, unpacked
from hotshoe.readers.pte.files import Weights
from hotshoe.readers.pte.memory import Memory
from hotshoe.readers.pte.method import Delegated, Instruction, Kernel, Method
from hotshoe.readers.pte.operators.call import Context, as_tensor
from hotshoe.readers.pte.tensors import Tensor

# Python raises these when a damaged file gives a converter a wrong count or rank.
_FAULTS = (ModelError, ArithmeticError, LookupError, TypeError, ValueError)
UNSUPPORTED = "the model uses what Hotshoe cannot run"


def _viewed(node: Node, written: Tensor, view: Tensor) -> Node:
    """Gives the content of `view`, which aliases memory where `node` was written."""
    if (view.place, view.shape, view.order, view.dtype) == (
        written.place,
        written.shape,
        written.order,
        written.dtype,
    ):
        return node
    assert view.place
    assert written.place
    count, item_size = product(view.shape), view.size // int(product(view.shape))
    start, rest = divmod(view.place[1] - written.place[1], item_size)
    if rest or view.declared.scalar_type != written.declared.scalar_type:
        raise UnsupportedError("a view of a tensor as another type")
    flat = written.to_physical(node)
    if view.size < written.size:
        flat = build.narrow(build.reshape(flat, [product(flat.shape)]), 0, start, count)
    return view.from_physical(build.reshape(flat, view.physical_shape))


def _resume(
    method: Method,
    weights: Weights,
    position: int,
    live: Packed,
    bindings: Bindings,
    nodes: Mapping[int, Node | None],
    _further: Sequence[Node],
) -> Graph:
    return Conversion(method, bindings, weights).resume(position, live, nodes)


class Conversion:
    """Reads one region."""

    def __init__(self, method: Method, bindings: Bindings, weights: Weights) -> None:
        self._method, self._bindings, self._weights = method, bindings, weights
        self._graph, self._context = Graph(bindings.inputs), Context(bindings)
        self._memory = Memory[Node | None]()
        self._views: dict[tuple[int, Node], Node] = {}
        self._bound: dict[int, Any] = {}
        """Holds the values that are not in planned memory."""

    def convert(self) -> Graph:
        method = self._method
        symbols: dict[tuple[int, int], Dim] = {}
        for index, node in zip([*method.inputs, *method.states], self._graph.inputs, strict=True):
            self._take_input(index, node, symbols)
        return self._run_from(0)

    def resume(self, position: int, live: Packed, nodes: Mapping[int, Node | None]) -> Graph:
        """Reads on from the instruction that broke the graph."""
        planned, self._bound, self._context.kept = unpacked(live, nodes, self._bindings)
        for index, node in planned.items():
            self._memory.write(self._method.tensor(index), node)
        return self._run_from(position)

    def _leave(self, position: int) -> Graph:
        """Ends the graph before this instruction, which needs values that only a call has."""
        method, nodes = self._method, list[Node]()
        needed = method.live_values(position)
        indices = {value: i for i, value in enumerate(method.values) if isinstance(value, Tensor)}
        planned = {
            indices[written]: node
            for value in map(method.value, needed)
            if isinstance(value, Tensor) and value.place
            for written, node in self._memory.overlapping(value)
        }
        bound = {index: self._bound[index] for index in needed if index in self._bound}
        live = packed([planned, bound, self._context.kept], nodes)
        read = partial(_resume, method, self._weights, position, live)
        return leave(self._graph, (position, live), dict(enumerate(nodes)), read)

    def _run_from(self, position: int) -> Graph:
        method = self._method
        with np.errstate(all="ignore"):
            while position < len(method.instructions):
                try:
                    position = self._run(method.instructions[position], position)
                except DataNeededError:
                    return self._leave(position)
                self._context.kept, self._context.kept_used = [], 0
        written = [index for index, state in method.states.items() if state.is_written]
        results = [*map(self._output, method.outputs), *map(self._read, written)]
        for number, node in enumerate(results):
            self._graph.add(node, f"output {number}")
        self._graph.outputs = results
        return self._graph

    def _take_input(self, index: int, node: Node, symbols: dict[tuple[int, int], Dim]) -> None:
        value = self._method.value(index)
        if isinstance(value, schema.Plain) and value.content is not None:
            given = self._bindings.known(node).item()
            message = "input {!r}: it is {}, and the export fixed it at {}"
            require(given == value.content, message, node.name, given, value.content)
        if not isinstance(value, Tensor):
            return
        # The file does not say which axes vary, or which vary together. Guards cover the guess
        # that an axis at its bound is fixed, and that equal axes with equal bounds are one.
        shape = []
        for axis, (size, most) in enumerate(zip(node.shape, value.shape, strict=True)):
            message = "axis {} of {!r}: it is {}, and the model was exported for at most {}"
            require(size <= most, message, axis, node.name, size, most)
            other = most if size == most else symbols.setdefault((most, hint(size)), size)
            shape.append(other if size == other else size)
        node.shape = tuple(shape)
        self._write(index, node)

    def _output(self, index: int) -> Node:
        value, declared = self._read(index), self._method.value(index)
        if isinstance(declared, Tensor) and isinstance(value, Node):
            return cast(value, declared.io_type)
        if isinstance(declared, schema.Null):
            return constant(np.zeros(0, F32))
        if not isinstance(declared, schema.Plain) or isinstance(value, list | str | None):
            raise ModelError(f"it is damaged: output value {index} has changed its type")
        return as_tensor(value, np.asarray(declared.content).dtype)

    def _read(self, index: int) -> Any:
        index = self._method.origin(index)
        value = self._method.value(index)
        if isinstance(value, schema.Indices):
            members = set(self._method.members(index))
            return [self._read(item) if item in members else None for item in value.items]
        if not isinstance(value, Tensor):
            content = self._bound.get(index, value.content)
            return list(content) if isinstance(content, tuple) else content
        if index not in self._bound and value.is_constant:
            self._bound[index] = value.data(self._weights)
        found = (value, self._bound[index]) if index in self._bound else None
        found = found or (self._memory.read(value) if value.place else None)
        if found is None:
            raise ModelError(f"nothing gives value {index} before it is used")
        written, node = found
        if node is None:
            raise UnsupportedError("a use of a pooling's indices or of a norm's statistics")
        if written is not value and (index, node) not in self._views:
            self._views[index, node] = _viewed(node, written, value)
        return node if written is value else self._views[index, node]

    def _write(self, index: int, result: Any, *, is_view: bool = False) -> None:
        value = self._method.value(index)
        if isinstance(value, Tensor) != isinstance(result, Node | None):
            raise ModelError(f"its result does not have the type of value {index}")
        if isinstance(value, Tensor) and result is not None:
            value.require_shape(result)
            result = cast(result, value.dtype)
            # An expand is not folded, so that `bmm` can find the weights behind it.
            result = result if result.op == "expand" else fold(result)
        if isinstance(value, Tensor) and value.place and not is_view:
            self._memory.write(value, result)
            self._bound.pop(index, None)
        else:
            self._bound[index] = result

    def _run(self, instruction: Instruction, position: int) -> int:
        """Converts one instruction, and gives the position of the next."""
        kind = (
            instruction.name
            if isinstance(instruction, Kernel)
            else type(instruction).__name__.lower()
        )
        name = f"{position}:{kind.removeprefix('aten::').partition('.')[0]}"
        try:
            if isinstance(instruction, Kernel):
                self._call(instruction, name)
            elif isinstance(instruction, Delegated):
                self._delegate(instruction, position)
            elif isinstance(instruction, schema.Move):
                self._bound[instruction.target] = self._read(instruction.source)
            elif isinstance(instruction, schema.JumpIfFalse) and not self._is_true(
                instruction.condition
            ):
                return instruction.destination
        except DataNeededError:
            for node in self._context.kept:
                self._graph.add(node, name)
            raise
        except UnsupportedError as error:
            advice = "export it without this; see docs/executorch.md"
            raise UnsupportedError(
                f"{kind} with {error}", problem=UNSUPPORTED, hint=advice
            ) from None
        except _FAULTS as error:
            error_type = ShapeError if isinstance(error, ShapeError) else ModelError
            raise error_type(f"instruction {position} ({kind}): {error}") from error
        return position + 1

    def _is_true(self, index: int) -> bool:
        condition = self._read(index)
        if isinstance(condition, Node):
            return all(self._bindings.known(condition, can_break=True).flat)
        return bool(self._context.concrete(condition))

    def _call(self, instruction: Kernel, name: str) -> None:
        converter, declared = (
            instruction.converter,
            [self._method.value(i) for i in instruction.results],
        )
        dtype = declared[0].dtype if declared and isinstance(declared[0], Tensor) else F32
        given = converter(
            self._context, list(map(self._read, instruction.arguments)), dtype, len(declared)
        )
        updated, results = given[: len(converter.updates)], given[len(converter.updates) :]
        for node in given:
            if isinstance(node, Node):
                self._graph.add(node, name)
        for argument, node in zip(converter.updates, updated, strict=True):
            self._write(self._method.origin(instruction.arguments[argument]), node)
        if not converter.is_in_place:
            for index, result in zip(instruction.results, results, strict=True):
                self._write(index, result, is_view=converter.is_view)

    def _delegate(self, instruction: Delegated, position: int) -> None:
        """Converts a delegate call. A delegate sees its tensors in their dim order."""
        method, arguments = self._method, instruction.arguments
        given = {}
        for number in instruction.blob.inputs:
            node = self._read(arguments[number])
            if not isinstance(node, Node):
                raise ModelError(f"its argument {number} is not a tensor")
            given[number] = method.tensor(arguments[number]).to_physical(node)
        results = instruction.blob.convert(
            given, self._weights, self._graph, f"{position}:xnnpack/"
        )
        for number, node in results.items():
            tensor = method.tensor(arguments[number])
            node = tensor.from_physical(node) if tensor.shape else build.reshape(node, ())
            self._graph.add(node, f"{position}:xnnpack")
            self._write(arguments[number], node)
