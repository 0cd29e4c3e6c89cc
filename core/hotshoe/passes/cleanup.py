"""Constant folding and the removal of dead code."""

from hotshoe.graph import Graph
from hotshoe.graph.folding import fold


def fold_constants(graph: Graph) -> None:
    graph.rewrite(fold)


def remove_dead_code(graph: Graph) -> None:
    live = set(graph.outputs)
    for node in reversed(graph.nodes):
        if node in live:
            live.update(node.inputs)
    graph.keep([node for node in graph.nodes if node in live])
