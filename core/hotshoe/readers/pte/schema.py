"""The tables of .pte and .ptd files, in the order of program.fbs and flat_tensor.fbs."""

from __future__ import annotations

from collections.abc import Sequence

from hotshoe.readers.pte.flatbuffer import (
    Table,
    number,
    numbers,
    raw,
    table,
    tables,
    text,
    union,
    unread,
)


class Allocation(Table):
    memory: int = number("I")
    offset_low: int = number("I")
    offset_high: int = number("I")


class ExtraInfo(Table):
    mutable_segment: int = number("Q")
    name: str = text()
    is_external: int = number("b")


class Tensor(Table):
    scalar_type: int = number("b")
    storage_offset: int = number("i")
    sizes: tuple[int, ...] = numbers("i")
    dim_order: tuple[int, ...] = numbers("B")
    requires_grad = unread()
    buffer: int = number("I")
    allocation: Allocation | None = table(Allocation)
    layout: int = number("b")
    dynamism: int = number("b")
    extra: ExtraInfo | None = table(ExtraInfo)


class Plain(Table):
    """This is a value that the file holds inline, such as a number or a string."""

    content: bool | int | float | str | tuple[float, ...] | None = None


class Null(Plain):
    pass


class Int(Plain):
    content = number("q")


class Bool(Plain):
    content = number("?")


class Double(Plain):
    content = number("d")


class String(Plain):
    content = text()


class DoubleList(Plain):
    content = numbers("d")


class BoolList(Plain):
    content = numbers("?")


class Indices(Table):
    """This is a list that refers to other values by their indices."""

    items: tuple[int, ...]


class IntList(Indices):
    items = numbers("q")


class TensorList(Indices):
    items = numbers("i")


class OptionalTensorList(Indices):
    items = numbers("i")


class Value(Table):
    content: Plain | Tensor | Indices | None = union(
        Null,
        Int,
        Bool,
        Double,
        Tensor,
        String,
        IntList,
        DoubleList,
        BoolList,
        TensorList,
        OptionalTensorList,
    )


class Operator(Table):
    name: str = text()
    overload: str = text()


class KernelCall(Table):
    operator: int = number("i")
    arguments: tuple[int, ...] = numbers("i")


class DelegateCall(Table):
    delegate: int = number("i")
    arguments: tuple[int, ...] = numbers("i")


class Move(Table):
    source: int = number("i")
    target: int = number("i")


class JumpIfFalse(Table):
    condition: int = number("i")
    destination: int = number("i")


class Free(Table):
    pass


class Instruction(Table):
    content: Table | None = union(KernelCall, DelegateCall, Move, JumpIfFalse, Free)


class Chain(Table):
    inputs = unread()
    outputs = unread()
    instructions: Sequence[Instruction] = tables(Instruction)


class BlobReference(Table):
    is_segment: int = number("b")
    index: int = number("I")


class Delegate(Table):
    name: str = text()
    blob: BlobReference | None = table(BlobReference)


class Structures(Table):
    inputs: str = text()
    outputs: str = text()


class ExecutionPlan(Table):
    name: str = text()
    structures: Structures | None = table(Structures)
    values: Sequence[Value] = tables(Value)
    inputs: tuple[int, ...] = numbers("i")
    outputs: tuple[int, ...] = numbers("i")
    chains: Sequence[Chain] = tables(Chain)
    operators: Sequence[Operator] = tables(Operator)
    delegates: Sequence[Delegate] = tables(Delegate)
    memory_sizes: tuple[int, ...] = numbers("q")


class Bytes(Table):
    data: memoryview = raw()


class Segment(Table):
    offset: int = number("Q")
    size: int = number("Q")


class Subsegments(Table):
    segment: int = number("I")
    offsets: tuple[int, ...] = numbers("Q")


class Layout(Table):
    scalar_type: int = number("b")
    sizes: tuple[int, ...] = numbers("i")


class NamedData(Table):
    key: str = text()
    segment: int = number("I")
    layout: Layout | None = table(Layout)


class Program(Table):
    version: int = number("I")
    plans: Sequence[ExecutionPlan] = tables(ExecutionPlan)
    constant_buffers: Sequence[Bytes] = tables(Bytes)
    inline_blobs: Sequence[Bytes] = tables(Bytes)
    segments: Sequence[Segment] = tables(Segment)
    constants: Subsegments | None = table(Subsegments)
    initial_states: Sequence[Subsegments] = tables(Subsegments)
    named: Sequence[NamedData] = tables(NamedData)


class DataFile(Table):
    version: int = number("I")
    segments: Sequence[Segment] = tables(Segment)
    named: Sequence[NamedData] = tables(NamedData)
