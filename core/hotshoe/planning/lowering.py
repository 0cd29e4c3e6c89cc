"""Partitions a graph of concrete shapes, lowers each partition, and assembles the plan."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from hotshoe.errors import BackendError
from hotshoe.graph import OPERATORS, Graph, Node
from hotshoe.graph.limits import check_memory
from hotshoe.graph.ops.quantized import QUANTIZED
from hotshoe.planning.encoding import Step, encode
from hotshoe.planning.partitioning import assign, partitions, schedule
from hotshoe.planning.plan import Plan, Summary
from hotshoe.plugins import Program
from hotshoe.plugins.discovery import PORTABLE
from hotshoe.plugins.plugin import Backend

# These operators round activations to 8 bits.
_ROUNDING_OPERATORS = QUANTIZED - {"dequantize"}


def make_plan(graph: Graph, backends: Sequence[Backend]) -> Plan:
    check_memory(graph)
    owners, declined = assign(graph, backends)
    runs = schedule(graph, owners, len(backends))
    lowerings = [backend.plugin.hook("hotshoe_lower", backend.options) for backend in backends]
    steps: list[Step] = []
    views: dict[Node, Node] = {}
    results = set(graph.outputs)
    for owner, partition in partitions(graph, runs, backends):
        (node, *others), sources = partition.nodes, partition.inputs
        if node.op == "reshape" and not others and sources and node not in results:
            views[node] = views.get(sources[0], sources[0])
            continue
        program = lowerings[owner](partition)
        if not isinstance(program, Program) or not all(x.constant for x in program.weights):
            name = backends[owner].name
            raise BackendError(f"backend {name!r} gave no Program with constants for its weights")
        steps.append(Step(owner, partition, program))

    costs = {node: OPERATORS[node.op].cost(node) for node in graph.nodes}
    summary = Summary(
        [node.shape for node in graph.outputs],
        [(backends[step.backend].name, step.partition.nodes[0].name) for step in steps],
        [
            (backends[owner].name, [n.name for n in nodes], sum([costs[n] for n in nodes]))
            for owner, nodes in runs
        ],
        declined,
        _in_place(graph, steps, backends),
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


def _in_place(
    graph: Graph, steps: Sequence[Step], backends: Sequence[Backend]
) -> list[tuple[int, int]]:
    """`portable` can scatter into an input that nothing else reads, rather than into a copy."""
    scatters = [
        node
        for step in steps
        if backends[step.backend].name == PORTABLE
        and (node := step.partition.nodes[0]).op == "scatter_nd"
        and node.inputs[0].op == "input"
        and node in graph.outputs
    ]
    reads = Counter(x for node in graph.nodes for x in node.inputs) if scatters else Counter()
    return [
        (graph.outputs.index(node), graph.inputs.index(node.inputs[0]))
        for node in scatters
        if reads[node.inputs[0]] == 1
    ]
