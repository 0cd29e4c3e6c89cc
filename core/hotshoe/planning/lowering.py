"""Partitions a graph of concrete shapes, lowers each partition, and assembles the plan."""

from __future__ import annotations

from collections.abc import Sequence

from hotshoe.graph import OPERATORS, Graph, Node
from hotshoe.graph.limits import check_memory
from hotshoe.graph.ops.quantized import QUANTIZED
from hotshoe.planning.encoding import Step, encode
from hotshoe.planning.partitioning import assign, partitions, schedule
from hotshoe.planning.plan import Plan, Summary
from hotshoe.plugins.plugin import Backend

# These operators round activations to 8 bits.
_ROUNDING_OPERATORS = QUANTIZED - {"dequantize"}


def make_plan(graph: Graph, backends: Sequence[Backend]) -> Plan:
    check_memory(graph)
    owners, declined = assign(graph, backends)
    runs = schedule(graph, owners, len(backends))
    steps: list[Step] = []
    views: dict[Node, Node] = {}
    results = set(graph.outputs)
    for owner, partition in partitions(graph, runs, backends):
        (node, *others), sources = partition.nodes, partition.inputs
        if node.op == "reshape" and not others and sources and node not in results:
            views[node] = views.get(sources[0], sources[0])
            continue
        steps.append(Step(owner, partition, backends[owner].lower(partition)))

    costs = {node: OPERATORS[node.op].cost(node) for node in graph.nodes}
    summary = Summary(
        [node.shape for node in graph.outputs],
        [backend.name for backend in backends],
        [(backends[step.backend].name, step.partition.nodes[0].name) for step in steps],
        [
            (backends[owner].name, [n.name for n in nodes], sum([costs[n] for n in nodes]))
            for owner, nodes in runs
        ],
        declined,
        [_work(step.partition.nodes, costs) for step in steps],
        not _ROUNDING_OPERATORS.isdisjoint([node.op for node in graph.nodes]),
    )
    constants = [x.constant for step in steps for x in step.program.weights if x.constant]
    return Plan.assemble(encode(graph, steps, views), constants, summary)


def _work(
    nodes: Sequence[Node], costs: dict[Node, int]
) -> tuple[Sequence[str], str, Sequence[int], int]:
    costliest = max(nodes, key=costs.__getitem__)
    return [n.name for n in nodes], costliest.op, costliest.shape, sum([costs[n] for n in nodes])
