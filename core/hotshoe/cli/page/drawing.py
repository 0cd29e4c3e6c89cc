"""Describes each node as a box for the page."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from hotshoe.cli.feeds import with_states
from hotshoe.graph import OPERATORS, Graph, Node
from hotshoe.planning.partitioning import assign, schedule
from hotshoe.plugins.plugin import Backend
from hotshoe.report import Report, si
from hotshoe.runtime.model_source import ModelSource
from hotshoe.runtime.planner import Planner
from hotshoe.signature import Array

_LONGEST_FACT = 400


class Box(NamedTuple):
    title: str
    subtitle: str
    name: str
    sources: Sequence[int] = ()
    """The indices of the earlier boxes that feed this one."""
    backend: str = ""
    """It is empty for an input or an output."""
    declines: Sequence[tuple[str, str]] = ()
    facts: Sequence[tuple[str, str]] = ()


class Drawing(NamedTuple):
    boxes: Sequence[Box]
    caption: str


def _type(node: Node) -> str:
    return f"{node.dtype}{list(node.shape)}"


def _facts(node: Node, partition: int) -> list[tuple[str, str]]:
    constants = ", ".join(_type(x) for x in node.inputs if x.constant)
    facts = [
        ("Result", _type(node)),
        ("FLOPs", si(OPERATORS[node.op].cost(node))),
        ("Partition", str(partition)),
        *([("Constants", constants)] if constants else []),
        *((key, str(value)) for key, value in node.attrs.items()),
    ]
    return [(key, value[:_LONGEST_FACT]) for key, value in facts]


def _nodes(graph: Graph, backends: Sequence[Backend], outputs: Sequence[str]) -> list[Box]:
    owners, declines = assign(graph, backends)
    runs = schedule(graph, owners, len(backends))
    partitions = {node: number for number, (_, nodes) in enumerate(runs, 1) for node in nodes}
    index = {node: place for place, node in enumerate((*graph.inputs, *graph.nodes))}

    def sources(*operands: Node) -> list[int]:
        return [index[x] for x in dict.fromkeys(operands) if x in index]

    boxes = [Box(x.name, _type(x), x.name, facts=[("Input", _type(x))]) for x in graph.inputs]
    # Names repeat, so a node's declines are found by counting: one for each backend before its own.
    pending = iter(declines)
    for node, owner in zip(graph.nodes, owners, strict=True):
        own = [(backend, reason) for _, backend, reason in islice(pending, owner)]
        size, facts = "x".join(map(str, node.shape)) or "scalar", _facts(node, partitions[node])
        backend = backends[owner].name
        boxes.append(Box(node.op, size, node.name, sources(*node.inputs), backend, own, facts))
    for name, x in zip(outputs, graph.outputs, strict=True):
        boxes.append(Box(name, _type(x), name, sources(x), facts=[("Output", _type(x))]))
    return boxes


def _partitions(report: Report) -> list[Box]:
    boxes = []
    for number, (backend, nodes, flops) in enumerate(report.partitions):
        names = {*nodes}
        declines = [(by, why) for node, by, why in report.declined if node in names]
        facts = [("FLOPs", si(flops)), ("Nodes", ", ".join(nodes)[:_LONGEST_FACT])]
        label = f"partition {number + 1}", f"{len(nodes)} node{'s' * (len(nodes) > 1)}", nodes[0]
        before = [number - 1] if number else []
        boxes.append(Box(*label, before, backend, [*dict.fromkeys(declines)], facts))
    return boxes


def of(planner: Planner, inputs: Sequence[Array], report: Report) -> Drawing:
    """Builds the graph again and describes it, since a plan keeps no edges."""
    source = planner.source
    backends = [each for each in planner.selection.backends if each.name in report.devices]
    if source.signature.values is not None:
        return Drawing([], "This method only gives constants.")
    if not isinstance(source.model, ModelSource):
        return Drawing(
            _partitions(report), "A bundle keeps no graph: these partitions run in turn."
        )
    arrays = with_states(source, inputs)
    with source.model.reading():
        compiler = source.model.compiler(source, backends)
        graph = compiler.bind([array.shape for array in arrays], arrays)
        if graph.exit:
            caption = (
                "The model branches or loops on its data: these partitions ran for these inputs."
            )
            return Drawing(_partitions(report), caption)
        boxes = _nodes(graph, backends, [spec.name for spec in source.outputs])
    return Drawing(boxes, f"{len(graph.nodes):,} nodes after optimization.")
