"""A graph with its inputs, in a form that is easy to edit, to print and to turn into ONNX."""

from typing import NamedTuple

import numpy as np
from onnx import helper, numpy_helper

from support.models import value_info
from support.search.intervals import exactly
from support.search.semantics import OPERATORS

OPSET = 23


class Node(NamedTuple):
    op: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict

    def bounds(self, known):
        """The intervals of its results, by name. Raises ValueError if its operands do not fit."""
        operands = [known[name] if name else None for name in self.inputs]
        try:
            with np.errstate(all="ignore"):
                results = OPERATORS[self.op](*operands, **self.attributes)
        except IndexError as error:
            raise ValueError(error) from error
        results = results if isinstance(results, list) else [results]
        return dict(zip(self.outputs, results, strict=True))


class Case(NamedTuple):
    nodes: list[Node]
    constants: dict[str, np.ndarray]
    feeds: list[dict[str, np.ndarray]]
    """The inputs of each call of one module. An axis whose size differs among them is dynamic."""
    outputs: list[str]
    is_dynamic: bool = False
    """Whether all other axes are dynamic too."""

    def bounds(self):
        """For each call, the interval of every value."""
        calls = []
        for feed in self.feeds:
            known = {name: exactly(array) for name, array in (self.constants | feed).items()}
            for node in self.nodes:
                known |= node.bounds(known)
            calls.append(known)
        return calls

    def model(self, bounds):
        inputs = []
        for name, array in self.feeds[0].items():
            axes = zip(*(feed[name].shape for feed in self.feeds), strict=True)
            shape = [None if self.is_dynamic or len(set(n)) > 1 else n[0] for n in axes]
            inputs.append(value_info(name, array.dtype, shape))
        graph = helper.make_graph(
            [helper.make_node(*node[:3], **node.attributes) for node in self.nodes],
            "search",
            inputs,
            [value_info(name, bounds[0][name].dtype, None) for name in self.outputs],
            [numpy_helper.from_array(array, name) for name, array in self.constants.items()],
        )
        opsets = [helper.make_opsetid("", OPSET)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=11).SerializeToString()

    def pruned(self):
        """The case without what its outputs do not need."""
        needed, nodes = set(self.outputs), []
        for node in reversed(self.nodes):
            if needed.intersection(node.outputs):
                needed.update(node.inputs)
                nodes.insert(0, node)
        constants, *feeds = (
            {name: array for name, array in arrays.items() if name in needed}
            for arrays in (self.constants, *self.feeds)
        )
        return self._replace(nodes=nodes, constants=constants, feeds=feeds)

    def source(self):
        """A Python expression for the case. It needs `np`, `nan`, `inf`, `Case` and `Node`."""
        nodes = "".join(f"        Node{tuple(node)},\n" for node in self.nodes)
        feeds = ", ".join(map(_arrays_source, self.feeds))
        return (
            f"Case(\n    nodes=[\n{nodes}    ],\n    constants={_arrays_source(self.constants)},\n"
            f"    feeds=[{feeds}],\n    outputs={self.outputs},\n"
            f"    is_dynamic={self.is_dynamic},\n)"
        )


def _arrays_source(arrays):
    def source(array):
        # The text of a float32 is the shortest that reads back as the same number.
        values = str(array.astype(str).tolist()).replace("'", "")
        if array.size == 0:
            return f"np.zeros({array.shape}, '{array.dtype}')"
        return f"np.array({values}, '{array.dtype}')"

    return "{" + "".join(f"\n        {n!r}: {source(x)}," for n, x in arrays.items()) + "\n    }"
