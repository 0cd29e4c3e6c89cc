"""Writes the size program, by which libhotshoe fits a plan's code to the sizes of a call.

It is straight-line code in which each instruction gives one register. It loads the symbols from the
inputs, tests the guards, computes the other sizes, and places the tensors in the arena. Relocations
then copy registers into words of the code. core/native/runtime/sizes.c runs it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from hotshoe.graph.bindings import Bindings
from hotshoe.graph.sizes import Dim, Maximum, Quotient, Size, sign_of
from hotshoe.native import lib

_HUGE = 1 << 61


class Register(NamedTuple):
    number: int


class SizeProgram:
    def __init__(self, bindings: Bindings | None) -> None:
        """Call it once the graph is lowered, since the guards come first."""
        self._bindings = bindings
        self._instructions: list[int] = []
        self._relocations: list[int] = []
        self._shared: dict[tuple[int, int, int], int] = {}
        self._sizes: dict[int, int] = {}
        if bindings:
            for index, signs in bindings.sizes.signs.items():
                self._guard(bindings.sizes.sizes[index], signs)

    def _guard(self, size: Size, signs: int) -> None:
        offset = size.terms.get((), 0)
        tested: Dim = size
        if abs(offset) > _HUGE and (offset > 0) == (size.hint > 0) and abs(size.hint) > _HUGE:
            # Slices end at the limits of int64, and comparing with those would overflow. With a
            # smaller offset the guard is only stricter.
            tested = size - offset + (_HUGE if offset > 0 else -_HUGE)
            signs = sign_of(offset)
        self._emit(lib.HS_SIZE_GUARD, self.register(tested), signs)

    def _emit(self, operation: int, first: int = 0, second: int = 0) -> int:
        self._instructions += operation, first, second
        return len(self._instructions) // 3 - 1

    def _pure(self, operation: int, first: int, second: int = 0) -> int:
        """Emits an instruction unless there is an equal one: this is value numbering."""
        key = operation, first, second
        if key not in self._shared:
            self._shared[key] = self._emit(*key)
        return self._shared[key]

    def register(self, dim: Dim | Register) -> int:
        if isinstance(dim, Register):
            return dim.number
        if not isinstance(dim, Size):
            fits = -(1 << 63) <= dim < 1 << 63
            # No sign passes this guard.
            return (
                self._pure(lib.HS_SIZE_CONSTANT, dim)
                if fits
                else self._pure(lib.HS_SIZE_GUARD, self.register(0))
            )
        if dim.index not in self._sizes:
            self._sizes[dim.index] = self._compute(dim)
        return self._sizes[dim.index]

    def _compute(self, size: Size) -> int:
        assert self._bindings
        atom = size.table.atoms.get(size.index)
        if isinstance(atom, Quotient):
            return self._pure(lib.HS_SIZE_DIVIDE, *map(self.register, atom))
        if isinstance(atom, Maximum):
            return self._pure(lib.HS_SIZE_MAXIMUM, *map(self.register, atom))
        if atom:
            is_element, index, position = self._bindings.sources[atom.position]
            return self._pure(
                lib.HS_SIZE_ELEMENT if is_element else lib.HS_SIZE_AXIS, index, position
            )
        terms = []
        for atoms, factor in sorted(size.terms.items()):
            factors: list[Dim] = [size.table.sizes[index] for index in atoms]
            factors += [factor] if factor != 1 or not atoms else []
            terms.append(self._fold(lib.HS_SIZE_MULTIPLY, [*map(self.register, factors)]))
        return self._fold(lib.HS_SIZE_ADD, terms)

    def _fold(self, operation: int, registers: Sequence[int]) -> int:
        result, *others = registers
        for other in others:
            result = self._pure(operation, result, other)
        return result

    def allocate(self, size: Dim, *, at_end: bool = False) -> Register:
        """Gives the offset of `size` bytes in the arena. With `at_end` they are never shared."""
        return Register(self._emit(lib.HS_SIZE_ALLOCATE, self.register(size), at_end))

    def free(self, offset: Register, size: Dim) -> None:
        self._emit(lib.HS_SIZE_FREE, offset.number, self.register(size))

    def relocate(self, word: int, value: Dim | Register) -> None:
        self._relocations += word, self.register(value)

    def words(self) -> list[int]:
        counts = len(self._instructions) // 3, len(self._relocations) // 2
        return [*counts, *self._instructions, *self._relocations]
