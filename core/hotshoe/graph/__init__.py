"""The graph that readers produce, passes rewrite and backends lower."""

from hotshoe.graph.constants import Constant
from hotshoe.graph.folding import fold
from hotshoe.graph.graph import Graph
from hotshoe.graph.node import Node, apply, constant
from hotshoe.graph.ops import OPERATORS

__all__ = ["OPERATORS", "Constant", "Graph", "Node", "apply", "constant", "fold"]
