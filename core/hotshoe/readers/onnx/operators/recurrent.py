"""RNN, GRU and LSTM, unrolled. One product projects the inputs of all iterations."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from hotshoe.errors import UnsupportedError
from hotshoe.graph import Node, apply, build, constant
from hotshoe.graph.build import narrow, transpose
from hotshoe.graph.node import cast
from hotshoe.graph.ops.definition import I64, require
from hotshoe.readers.composites.functions import clamp
from hotshoe.readers.composites.movement import stack, unstack
from hotshoe.readers.onnx.operators.call import CONVERTERS, Call

_Function = Callable[[Node], Node]

_ACTIVATIONS: dict[str, _Function] = {
    "sigmoid": partial(apply, "sigmoid"),
    "tanh": partial(apply, "tanh"),
    "relu": lambda x: clamp(x, 0),
}


class _Direction(NamedTuple):
    weights: Node
    bias: Node
    peepholes: Node | None
    activations: Sequence[_Function]

    def recur(self, state: Node, first: int, count: int) -> Node:
        """Projects the hidden state onto `count` adjacent gates."""
        width = state.shape[1]
        weights, bias = (narrow(x, 0, first * width, count * width) for x in self[:2])
        return apply("matmul", state, weights, transpose_b=True) + bias


def _gates(x: Node, count: int) -> list[Node]:
    width = x.shape[-1] // count
    return [narrow(x, -1, i * width, width) for i in range(count)]


def _rnn_cell(call: Call, own: _Direction, x: Node, hidden: Node) -> list[Node]:
    return [own.activations[0](x + own.recur(hidden, 0, 1))]


def _gru_cell(call: Call, own: _Direction, x: Node, hidden: Node) -> list[Node]:
    (gate, cell_activation), (update, reset, candidate) = own.activations, _gates(x, 3)
    recurrent = _gates(own.recur(hidden, 0, 2), 2)
    update, reset = gate(update + recurrent[0]), gate(reset + recurrent[1])
    if call.integer("linear_before_reset", 0):
        candidate = cell_activation(candidate + reset * own.recur(hidden, 2, 1))
    else:
        candidate = cell_activation(candidate + own.recur(reset * hidden, 2, 1))
    return [candidate + update * (hidden - candidate)]


def _lstm_cell(call: Call, own: _Direction, x: Node, hidden: Node, cell: Node) -> list[Node]:
    gate, cell_activation, output_activation = own.activations
    *gates, candidate = _gates(x + own.recur(hidden, 0, 4), 4)

    def opened(index: int, seen: Node) -> Node:
        peeped = _gates(own.peepholes, 3)[index] * seen if own.peepholes else None
        return gate(gates[index] + peeped if peeped else gates[index])

    taken = opened(0, cell)
    kept = apply("sub", 1, taken) if call.integer("input_forget", 0) else opened(2, cell)
    cell = kept * cell + taken * cell_activation(candidate)
    return [opened(1, cell) * output_activation(cell), cell]


def _activations(call: Call, defaults: Sequence[str], directions: int) -> list[_Function]:
    names = [name.lower() for name in call.texts("activations")] or [*defaults] * directions
    if unknown := set(names) - _ACTIVATIONS.keys():
        raise UnsupportedError(f"the activation {min(unknown)!r}")
    return [_ACTIVATIONS[name] for name in names]


def _unrolled(
    cell: Callable[..., list[Node]], defaults: Sequence[str], state_count: int, call: Call
) -> list[Node]:
    direction = call.choice("direction", "forward", "reverse", "bidirectional")
    orders = {"forward": [1], "reverse": [-1], "bidirectional": [1, -1]}[direction]
    is_batch_first = call.integer("layout", 0)
    swapped = partial(transpose, order=(1, 0, 2) if is_batch_first else (0, 1, 2))
    x, lengths, activations = swapped(call[0]), call.optional(4), _activations(call, defaults, 2)
    width, zero = call[2].shape[2], constant(0, x.dtype)
    require(call.integer("hidden_size", int(width)) == width, "hidden_size is not {}", width)
    if not x.shape[0]:
        raise UnsupportedError("an empty sequence")
    biases = call.optional(3) or build.expand(zero, (len(orders), 2 * call[1].shape[1]))
    empty = build.expand(zero, (len(orders), x.shape[1], width))
    initial = [swapped(s) if s else empty for s in map(call.optional, range(5, 5 + state_count))]

    sequences, finals = [], []
    for index, order in enumerate(orders):
        own_bias, bias = _gates(unstack(biases, 0)[index], 2)
        peepholes = unstack(call[7], 0)[index] if call.optional(7) else None
        functions = activations[index * len(defaults) :][: len(defaults)]
        own = _Direction(unstack(call[2], 0)[index], bias, peepholes, functions)
        projected = apply("matmul", x, unstack(call[1], 0)[index], transpose_b=True) + own_bias
        states, outputs = [unstack(state, 0)[index] for state in initial], []
        for time, row in list(enumerate(unstack(projected, 0)))[::order]:
            after = cell(call, own, row, *states)
            output = after[0]
            if lengths:
                is_inside = apply("less", time, build.unsqueeze(cast(lengths, I64), [1]))
                after = [
                    apply("where", is_inside, *pair) for pair in zip(after, states, strict=True)
                ]
                output = apply("where", is_inside, output, 0)
            states = after
            outputs.append(output)
        sequences.append(stack(outputs[::order], 0))
        if lengths:  # As in ONNX Runtime, an empty sequence ends in a state of zeros.
            has_begun = apply("less", 0, build.unsqueeze(lengths, [1]))
            states = [apply("where", has_begun, state, 0) for state in states]
        finals.append(states)
    whole = build.move_axis(stack(sequences, 1), 2, 0 if is_batch_first else 2)
    return [whole, *(swapped(stack(states, 0)) for states in zip(*finals, strict=True))]


CONVERTERS["RNN"] = partial(_unrolled, _rnn_cell, ["tanh"], 1)
CONVERTERS["GRU"] = partial(_unrolled, _gru_cell, ["sigmoid", "tanh"], 1)
CONVERTERS["LSTM"] = partial(_unrolled, _lstm_cell, ["sigmoid", "tanh", "tanh"], 2)
