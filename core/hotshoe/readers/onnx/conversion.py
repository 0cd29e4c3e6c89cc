"""Walks an ONNX graph, its functions and its branches, and converts each node."""

from __future__ import annotations

from collections import ChainMap, Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from hotshoe.errors import ModelError, UnsupportedError
from hotshoe.graph import Constant, Graph, Node, constant
from hotshoe.graph.bindings import Bindings
from hotshoe.graph.limits import MOST_NODES
from hotshoe.graph.node import cast
from hotshoe.graph.ops.definition import F32, ShapeError
from hotshoe.readers.onnx import schema
from hotshoe.readers.onnx.operators import CONVERTERS
from hotshoe.readers.onnx.operators.call import Call
from hotshoe.readers.onnx.tensors import array_of

Functions = Mapping[tuple[str, str, str], schema.Function]

_STANDARD = ("", "ai.onnx")
_F16 = np.dtype(np.float16)
# The result type of these operators is not that of their float operands.
_KEEPING_TYPES = ("Cast", "CastLike", "OneHot", "EyeLike", "DequantizeLinear", "If", "Loop", "Scan")
# By operator and output: the input whose type that output has, if it is not the first float.
_TYPED_LIKE = {("RMSNormalization", 0): 1, ("Attention", 2): 2}
_OLDEST_OPSET = 11
_DEEPEST_CALL = 32


def standard_opset(operator_sets: Sequence[schema.OperatorSet]) -> int:
    return max((entry.version for entry in operator_sets if entry.domain in _STANDARD), default=0)


def check_depth(depth: int) -> None:
    if depth > _DEEPEST_CALL:
        raise ModelError(f"its functions or branches nest more than {_DEEPEST_CALL} deep")


def operator_name(node: schema.Node) -> str:
    return node.op_type if node.domain in _STANDARD else f"{node.domain}.{node.op_type}"


def is_known(node: schema.Node, functions: Functions) -> bool:
    is_call = (node.domain, node.op_type, node.overload) in functions
    return is_call or operator_name(node) in CONVERTERS


def unsupported(problems: Counter[str]) -> UnsupportedError:
    counted = (what if n == 1 else f"{what} ({n} times)" for what, n in sorted(problems.items()))
    listed = "; ".join(text if text.isprintable() else repr(text) for text in counted)
    return UnsupportedError(
        f"the model uses what Hotshoe does not support: {listed}. "
        "Export it without these; docs/operators.md lists what is supported"
    )


class _Unsupported:
    """Stands for the result of an unsupported node, so that the walk can go on and find more."""


class _UnsupportedBodyError(Exception):
    """A branch or a loop's body has an unsupported output, or the model has too many nodes."""


class _Scope(NamedTuple):
    values: ChainMap[str, Node | _Unsupported | None]
    attributes: Mapping[str, schema.Attribute]
    opset: int
    prefix: str
    depth: int


class Conversion:
    def __init__(
        self,
        bindings: Bindings,
        functions: Functions,
        external: Mapping[str, memoryview],
        origin: bytes,
    ) -> None:
        self.bindings, self._functions = bindings, functions
        self.notes: dict[Node, object] = {}
        self._external, self._origin = external, origin
        self._graph = Graph(bindings.inputs)
        self._problems: Counter[str] = Counter()
        self._unrounded: dict[Node, Node] = {}
        self._visited = 0

    def convert(self, graph: schema.Graph, opset: int) -> Graph:
        inputs: dict[str, Node | _Unsupported | None] = {
            node.name: node for node in self._graph.inputs
        }
        outputs = self._run(graph, _Scope(ChainMap(inputs), {}, opset, "", 0))
        if self._problems:
            raise unsupported(self._problems)
        self._graph.outputs = [node for node in outputs if isinstance(node, Node)]
        if len(self._graph.outputs) < len(outputs):
            raise ModelError("one of its outputs is left out")
        return self._graph

    def constant(self, tensor: schema.Tensor) -> Node:
        array = array_of(tensor, self._external)
        return constant(Constant.of(array, (self._origin, tensor.position)))

    def _run(
        self, body: schema.Graph | schema.Function, scope: _Scope
    ) -> list[Node | _Unsupported | None]:
        check_depth(scope.depth)
        values = scope.values
        for tensor in body.initializers if isinstance(body, schema.Graph) else ():
            try:
                values[tensor.name] = self.constant(tensor)
            except UnsupportedError as error:
                self._problems[str(error)] += 1
                values[tensor.name] = _Unsupported()
        for node in _topological_order(body.nodes):
            results = self._results(node, scope)
            values.maps[0].update(zip(node.outputs, results, strict=False))
        names = [name if isinstance(name, str) else name.name for name in body.outputs]
        return [_look_up(values, name, "an output") for name in names]

    def _results(self, node: schema.Node, scope: _Scope) -> Sequence[Node | _Unsupported | None]:
        skipped = [_Unsupported()] * len(node.outputs)
        if self._has_run_too_long():
            return skipped
        name = scope.prefix + (node.name or next(filter(None, node.outputs), node.op_type))
        found = [_look_up(scope.values, x, f"an input of node {name!r}") for x in node.inputs]
        inputs = [x for x in found if not isinstance(x, _Unsupported)]
        if len(inputs) < len(found):
            return skipped
        attributes = {
            a.name: scope.attributes[a.refers_to] if a.refers_to else a
            for a in node.attributes
            if not a.refers_to or a.refers_to in scope.attributes
        }
        inner = scope._replace(prefix=f"{name}/", depth=scope.depth + 1)
        if function := self._functions.get((node.domain, node.op_type, node.overload)):
            arguments: dict[str, Node | _Unsupported | None] = dict.fromkeys(function.inputs)
            arguments.update(zip(function.inputs, inputs, strict=False))
            return self._run(
                function,
                inner._replace(
                    values=ChainMap(arguments),
                    attributes={a.name: a for a in function.defaults} | attributes,
                    opset=standard_opset(function.operator_sets) or scope.opset,
                ),
            )
        is_half = node.op_type not in _KEEPING_TYPES and _first_float(inputs) == "float16"
        half_outputs = _half_outputs(node, inputs) if is_half else []
        if is_half:
            inputs = [self._widened(x) if x and x.dtype == _F16 else x for x in inputs]
        run = partial(self._run_subgraph, inner)
        call = Call(inputs, attributes, node.outputs, scope.opset, self, run)
        try:
            return self._convert(operator_name(node), call, name, half_outputs)
        except _UnsupportedBodyError:
            return skipped
        except UnsupportedError as error:
            self._problems[f"{node.op_type} with {error}"] += 1
            return skipped
        except (ModelError, ArithmeticError, IndexError, TypeError, ValueError) as error:
            # Converters leave counts and ranks unchecked where Python's own checks catch them.
            if scope.opset < _OLDEST_OPSET:
                self._problems[
                    f"{node.op_type} of opset {scope.opset} (use {_OLDEST_OPSET} or later)"
                ] += 1
                return skipped
            kind = ShapeError if isinstance(error, ShapeError) else ModelError
            raise kind(f"node {name!r} ({node.op_type}): {error}") from error

    def _run_subgraph(
        self, scope: _Scope, graph: schema.Graph, arguments: Sequence[Node]
    ) -> list[Node]:
        if len(graph.inputs) != len(arguments):
            raise ModelError(f"its body takes {len(graph.inputs)} inputs, not {len(arguments)}")
        own = dict(zip([value.name for value in graph.inputs], arguments, strict=True))
        outputs = self._run(graph, scope._replace(values=scope.values.new_child({**own})))
        if None in outputs:
            raise ModelError("an output of its body is left out")
        results = [node for node in outputs if isinstance(node, Node)]
        if len(results) < len(outputs) or self._has_run_too_long():
            raise _UnsupportedBodyError
        return results

    def _has_run_too_long(self) -> bool:
        self._visited += 1
        is_too_long = max(self._visited, len(self._graph.nodes)) > MOST_NODES
        if is_too_long:
            self._problems[f"more than {MOST_NODES:,} nodes, once it is unrolled"] = 1
        return is_too_long

    def _widened(self, x: Node) -> Node:
        """float16 is computed in float32, and rounded only at a cast or an output."""
        if x not in self._unrounded:
            self._unrounded[x] = cast(x, F32)
        return self._unrounded[x]

    def _convert(
        self, op_type: str, call: Call, name: str, half_outputs: Sequence[int]
    ) -> Sequence[Node]:
        converted = CONVERTERS[op_type](call)
        results = [converted] if isinstance(converted, Node) else list(converted)
        call.refuse_unread(len(results))
        for index, wide in enumerate(results):
            if index in half_outputs and wide.dtype == F32:
                results[index] = cast(wide, _F16)
                self._unrounded[results[index]] = wide
        for result in results[: call.output_count]:
            self._graph.add(result, name)
        return results


def _first_float(inputs: Sequence[Node | None]) -> str:
    return next((x.dtype.name for x in inputs if x and x.dtype.kind == "f"), "")


def _half_outputs(node: schema.Node, inputs: Sequence[Node | None]) -> list[int]:
    """Lists the outputs that are float16 if they are floats, for a node that takes float16."""
    if node.op_type == "LayerNormalization":
        return [0]  # Its further outputs, the statistics, stay float32.
    sources = (_TYPED_LIKE.get((node.op_type, index), 0) for index in range(len(node.outputs)))
    return [i for i, first in enumerate(sources) if _first_float(inputs[first:]) == "float16"]


def _look_up(
    values: Mapping[str, Node | _Unsupported | None], name: str, role: str
) -> Node | _Unsupported | None:
    try:
        return values[name] if name else None
    except KeyError:
        raise ModelError(f"nothing produces {name!r}, {role}") from None


def _dependencies(node: schema.Node) -> Iterator[str]:
    yield from node.inputs
    for graph in (attribute.graph for attribute in node.attributes if attribute.graph):
        made_inside = {name for inner in graph.nodes for name in inner.outputs}
        made_inside.update([value.name for value in graph.inputs])
        made_inside.update([tensor.name for tensor in graph.initializers])
        needed = [name for inner in graph.nodes for name in _dependencies(inner)]
        yield from (n for n in (*needed, *(o.name for o in graph.outputs)) if n not in made_inside)


def _topological_order(nodes: Sequence[schema.Node]) -> list[schema.Node]:
    """Sorts nodes by depth-first search. Nodes that are already in order keep that order."""
    producers = {name: node for node in nodes for name in node.outputs if name}
    done: dict[schema.Node, None] = {}
    entered: set[schema.Node] = set()
    stack = list(reversed(nodes))
    while stack:
        node = stack[-1]
        pending = [p for p in map(producers.get, _dependencies(node)) if p and p not in done]
        if not pending:
            done[stack.pop()] = None
        elif node in entered:
            raise ModelError(f"node {node.name or node.op_type!r} depends on its own result")
        else:
            entered.add(node)
            stack += pending
    return list(done)
