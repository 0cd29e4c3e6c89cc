"""Decodes one method of a program, and checks all that does not depend on input shapes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from hotshoe.errors import ModelError, UnsupportedError
from hotshoe.graph.ops.definition import F32
from hotshoe.readers.pte import schema
from hotshoe.readers.pte.flatbuffer import item
from hotshoe.readers.pte.memory import Memory
from hotshoe.readers.pte.names import names
from hotshoe.readers.pte.operators import CONVERTERS, Converter
from hotshoe.readers.pte.tensors import Tensor
from hotshoe.readers.pte.xnnpack import Blob
from hotshoe.signature import Signature, State, TensorSpec, static_shape

Value = Tensor | schema.Plain | schema.Indices

# The exporter plans activations, and the buffers that one method keeps to itself, in memory 1.
_FIRST_SHARED_MEMORY = 2


class Kernel(NamedTuple):
    name: str
    converter: Converter
    arguments: Sequence[int]
    results: Sequence[int]


class Delegated(NamedTuple):
    blob: Blob
    arguments: Sequence[int]


Instruction = Kernel | Delegated | schema.Move | schema.JumpIfFalse | schema.Free


class Problems(Counter[tuple[str, str]]):
    """Counts the unsupported features of a program, by kind and name."""


class Method:
    def __init__(
        self,
        plan: schema.ExecutionPlan,
        open_blob: Callable[[schema.Delegate], Blob],
        problems: Problems,
    ) -> None:
        self._plan, self._open_blob, self._problems = plan, open_blob, problems
        self.name, self.inputs, self.outputs = plan.name, plan.inputs, plan.outputs
        self.values = [self._value(value.content) for value in plan.values]
        if len(plan.chains) != 1:
            raise ModelError(f"it is damaged: method {plan.name!r} has {len(plan.chains)} chains")
        chain = plan.chains[0].instructions
        self.instructions = [
            self._instruction(each.content, index) for index, each in enumerate(chain)
        ]
        self.states: dict[int, State] = {}
        self._aliases: dict[int, int] = {}
        for instruction in self.instructions:
            if isinstance(instruction, Kernel) and instruction.converter.is_in_place:
                self._aliases.update(
                    dict.fromkeys(instruction.results, self.origin(instruction.arguments[0]))
                )

    def origin(self, index: int) -> int:
        """Maps the result of an in-place operator to the argument that it aliases."""
        return self._aliases.get(index, index)

    def _value(self, content: Any) -> Value:
        if content is None:
            raise ModelError("it is damaged: a value has no type")
        if not isinstance(content, schema.Tensor):
            return content  # type: ignore[no-any-return]
        try:
            return Tensor.checked(content, self._plan.memory_sizes)
        except UnsupportedError as error:
            self._problems["feature", str(error)] += 1
            return schema.Null()

    def value(self, index: int) -> Value:
        return item(self.values, index, "value")  # type: ignore[no-any-return]

    def members(self, index: int) -> Sequence[int]:
        """Gives the indices of a list's items, or the index itself for any other value."""
        value = self.value(index)
        if not isinstance(value, schema.Indices):
            return [index]
        is_optional = isinstance(value, schema.OptionalTensorList)
        members = [member for member in value.items if member != -1 or not is_optional]
        if any(isinstance(self.value(member), schema.Indices) for member in members):
            raise ModelError("it is damaged: a list holds a list")
        return members

    def _instruction(self, content: Any, position: int) -> Instruction:
        if isinstance(content, schema.KernelCall):
            return self._kernel(content)
        if isinstance(content, schema.DelegateCall):
            delegate = item(self._plan.delegates, content.delegate, "delegate")
            if delegate.name != "XnnpackBackend":
                self._problems["delegate", delegate.name] += 1
                return schema.Free()
            blob = self._open_blob(delegate)
            self._problems.update(("feature", what) for what in blob.unsupported)
            return Delegated(blob, content.arguments)
        if isinstance(content, schema.JumpIfFalse) and content.destination <= position:
            self._problems["loop", "a loop, from torch.while_loop, map or scan"] += 1
        if content is None:
            raise ModelError(f"it is damaged: instruction {position} is of no known kind")
        return content  # type: ignore[no-any-return]

    def _kernel(self, call: schema.KernelCall) -> Instruction:
        operator = item(self._plan.operators, call.operator, "operator")
        name = ".".join(filter(None, (operator.name, operator.overload)))
        converter = CONVERTERS.get(name)
        if converter is None:
            self._problems["operator" if name.startswith("aten::") else "custom", name] += 1
            return schema.Free()
        # The arguments come first, then the tensors to write, and last what is returned.
        count = converter.argument_count
        returned = item(call.arguments, len(call.arguments) - 1, "argument")
        results, between = self.members(returned), call.arguments[count:-1]
        written = [member for index in between for member in self.members(index)]
        if len(call.arguments) <= count or len(written) not in (0, len(results)):
            raise ModelError(f"{name} has {len(call.arguments)} arguments, which is not its form")
        return Kernel(name, converter, call.arguments[:count], written or results)

    def live_values(self, position: int) -> list[int]:
        """Lists the values that may be read from this instruction on, before they are written."""
        live = {index for index, state in self.states.items() if state.is_written}
        written = set[int]()
        for index, access in self._accesses(position):
            if access in ("write", "alias"):
                written.add(index)
            # A jump may skip a write, so a value with several writers stays live.
            elif index not in written or index in self._merged:
                live.update(map(self.origin, self.members(index)))
        return sorted(live)

    @cached_property
    def _merged(self) -> set[int]:
        """The values that are written in several places, such as the results of a branch."""
        writes = Counter(
            index for index, access in self._accesses() if access in ("write", "alias")
        )
        return {index for index, count in writes.items() if count > 1}

    def _accesses(self, first: int | None = None) -> Iterator[tuple[int, str]]:
        """Yields each access to a value, in order, as "read", "write", "update" or "alias"."""
        yield from ((index, "write") for index in self.inputs if first is None)
        for instruction in self.instructions[first:]:
            if isinstance(instruction, Kernel):
                yield from (
                    (m, "read") for index in instruction.arguments for m in self.members(index)
                )
                yield from (
                    (instruction.arguments[i], "update") for i in instruction.converter.updates
                )
                if not instruction.converter.is_in_place:
                    access = "alias" if instruction.converter.is_view else "write"
                    yield from ((index, access) for index in instruction.results)
            elif isinstance(instruction, Delegated):
                for ids, access in (
                    (instruction.blob.inputs, "read"),
                    (instruction.blob.outputs, "write"),
                ):
                    yield from ((item(instruction.arguments, i, "argument"), access) for i in ids)
            elif isinstance(instruction, schema.Move):
                yield from ((instruction.source, "read"), (instruction.target, "alias"))
            elif isinstance(instruction, schema.JumpIfFalse):
                yield instruction.condition, "read"
        yield from ((index, "read") for index in self.outputs)

    def _find_states(self) -> None:
        """A state is a tensor that is read before anything has written it."""
        memory, known, changed = Memory[int](), set[int](), set[int]()
        # Views of a buffer come after the buffer itself.
        owners = {
            v.place: i for i, v in reversed(list(enumerate(self.values))) if isinstance(v, Tensor)
        }
        accesses = [(self.origin(index), access) for index, access in self._accesses()]
        updated = {index for index, access in accesses if access == "update"}
        for index, access in accesses:
            tensor = self.value(index)
            if not isinstance(tensor, Tensor) or (tensor.is_constant and index not in updated):
                continue
            if access == "write" and tensor.place:
                memory.write(tensor, index)
            elif access in ("write", "alias"):
                known.add(index)
            elif index not in known or index in self.states:
                found = memory.read(tensor) if tensor.place else None
                owner = found[1] if found else owners[tensor.place] if tensor.place else index
                if not found and owner not in self.states:
                    self.states[owner] = self._state(owner)
                    if tensor.place:
                        memory.write(self.tensor(owner), owner)
                if access == "update":
                    changed.add(owner)
        for index, state in self.states.items():
            # A result may also be planned right into a state's memory, with no copy.
            last = memory.read(self.tensor(index)) if self.tensor(index).place else None
            is_written = index in changed or (last is not None and last[1] != index)
            self.states[index] = state._replace(is_written=is_written)

    def tensor(self, index: int) -> Tensor:
        value = self.value(index)
        if not isinstance(value, Tensor):
            raise ModelError(f"it is damaged: value {index} is not a tensor")
        return value

    def _state(self, index: int) -> State:
        tensor = self.tensor(index)
        if tensor.is_dynamic or not (tensor.place or tensor.name):
            raise ModelError(f"it is damaged: nothing gives value {index} before it is used")
        # A buffer without planned memory is allocated by the application, which knows its name.
        is_shared = not tensor.place or tensor.place[0] >= _FIRST_SHARED_MEMORY
        owner = "" if is_shared else self.name
        name = repr(
            (owner, tensor.place or tensor.name, tensor.dtype.name, tensor.shape, tensor.order)
        )
        return State(name, tensor.dtype, tensor.shape, False, tensor.has_data)

    def _spec(self, name: str, index: int) -> TensorSpec:
        value = self.value(index)
        if isinstance(value, Tensor):
            sizes = (None if value.is_dynamic and size != 1 else size for size in value.shape)
            return TensorSpec(name, value.io_type, tuple(sizes))
        if isinstance(value, schema.Null):
            return TensorSpec(name, F32, (0,))
        if not isinstance(value, schema.Int | schema.Bool | schema.Double | schema.String):
            raise ModelError(f"it is damaged: {name!r} is a list")
        return TensorSpec(name, np.asarray(value.content).dtype, ())

    def signature(self) -> Signature:
        self._find_states()
        structures = self._plan.structures
        inputs, outputs = (
            [*map(self._spec, names(structure, len(indices), prefix), indices)]
            for structure, indices, prefix in (
                (structures.inputs if structures else "", self.inputs, "input"),
                (structures.outputs if structures else "", self.outputs, "output"),
            )
        )
        given: list[Any] = [getattr(self.values[index], "content", None) for index in self.outputs]
        if not self.instructions and not inputs and None not in given:
            return Signature(inputs, outputs, values=given)
        if any(spec.dtype.kind == "U" for spec in (*inputs, *outputs)):
            self._problems["feature", "text as an input or output"] += 1
        taken = zip(map(self.value, self.inputs), inputs, strict=True)
        bounds = [x.shape if isinstance(x, Tensor) else static_shape(s) or () for x, s in taken]
        return Signature(inputs, outputs, list(self.states.values()), bounds=bounds)
