"""Writes a lowered partition as a Core AI program with one function."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from types import GenericAlias
from typing import Annotated, Any

import numpy as np
from coreai import authoring as ai

from hotshoe.plugins import Step
from hotshoe_coreai import blob
from hotshoe_coreai.operators import RULES
from hotshoe_coreai.tensors import Result, constant

FUNCTION = "main"


def input_name(index: int) -> str:
    return f"x{index}"


def output_name(index: int) -> str:
    return f"y{index}"


def _shape(shape: Sequence[int]) -> tuple[int, ...]:
    """A scalar is a vector of one throughout, as the runtime's arrays have no rank 0."""
    return tuple(shape) or (1,)


def _annotation(dtype: np.dtype[Any], shape: Sequence[int], name: str) -> Any:
    return Annotated[ai.Value, ai.TensorType(_shape(shape), dtype, name)]


def program(step: Step) -> ai.AIProgram:
    instructions, results = blob.decode(step.blob)

    def body(*inputs: ai.Value) -> list[ai.Value]:
        weights = (np.atleast_1d(step.read_weight(i)) for i in range(len(step.weights)))
        values = [*inputs, *map(constant, weights)]
        for op, operands, attrs, dtype, shape in instructions:
            result = Result(np.dtype(dtype), _shape(shape))
            values.append(RULES[op](result, *(values[i] for i in operands), **attrs))
        return [values[i] for i in results]

    # The SDK reads a function's inputs and outputs from its signature.
    inputs = {input_name(i): _annotation(*x, input_name(i)) for i, x in enumerate(step.inputs)}
    outputs = tuple(_annotation(*y, output_name(i)) for i, y in enumerate(step.outputs))
    body.__annotations__ = {**inputs, "return": GenericAlias(tuple, outputs)}
    body.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        [inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY) for name in inputs]
    )
    with ai.Module.create() as module:
        ai.graph(body, provided_name=FUNCTION)
    return ai.AIProgram(module)
