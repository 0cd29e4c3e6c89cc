"""Symbolic sizes and their guards, as in PyTorch's dynamic shapes.

A `Size` is a polynomial over the sizes of the inputs, and acts as the integer that it was in the
first call. Arithmetic stays symbolic. A comparison or `int()` looks at the value, and so records a
guard: the graph is good for any later call in which every guard still holds.
"""

from __future__ import annotations

import operator
import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from math import prod
from types import FrameType
from typing import Any, TypeAlias

Dim: TypeAlias = "int | Size"
Shape: TypeAlias = tuple[Dim, ...]

# A polynomial maps each product of atoms, as their indices, to its coefficient. An atom is a symbol
# or a quotient.
_Terms = dict[tuple[int, ...], int]
_Relation = Callable[[int, int], bool]

# How each relation is written when it is false, and when it is true.
_SIGNS: dict[_Relation, tuple[str, str]] = {
    operator.eq: ("!=", "=="),
    operator.lt: (">=", "<"),
    operator.le: (">", "<="),
}

# Squaring a polynomial again and again would take all memory.
_LONGEST_PRODUCT = 1 << 14


class SizeTable:
    """The sizes and guards of one graph. Equal polynomials are one object."""

    def __init__(self, *, traces_guards: bool = False) -> None:
        """With `traces_guards`, each guard remembers the code that recorded it."""
        self._sizes: list[Size] = []
        self._formulas: list[Callable[[list[int], Sequence[int]], int]] = []
        self._known: dict[object, Size] = {}
        self._guards: dict[tuple[int, _Relation], bool] = {}
        self._origins: dict[tuple[int, _Relation], str] | None = {} if traces_guards else None
        self._atoms: dict[int, str | tuple[Dim, Dim]] = {}
        """By index: the name of a symbol, or the dividend and the divisor of a quotient."""
        self._symbol_count = 0

    def symbol(self, value: int, name: str = "") -> Size:
        position = self._symbol_count
        self._symbol_count += 1
        self._atoms[len(self._sizes)] = name or f"s{position}"
        return self._add(None, value, lambda _, symbols: symbols[position])

    def hints(self) -> list[int]:
        return [size.hint for size in self._sizes]

    def evaluate(self, symbols: Sequence[int]) -> list[int] | None:
        """Computes every size from the symbols' values, or gives None if a guard fails."""
        values: list[int] = []
        for formula in self._formulas:
            values.append(formula(values, symbols))
        guards = self._guards.items()
        holds = all(relation(values[i], 0) == outcome for (i, relation), outcome in guards)
        return values if holds else None

    def _add(
        self, terms: _Terms | None, hint: int, formula: Callable[[list[int], Sequence[int]], int]
    ) -> Size:
        index = len(self._sizes)
        size = Size(self, index, terms or {(index,): 1}, hint)
        self._sizes.append(size)
        self._formulas.append(formula)
        self._known[frozenset(size.terms.items())] = size
        return size

    def polynomial(self, terms: _Terms) -> Dim:
        terms = {atoms: factor for atoms, factor in terms.items() if factor}
        if not any(terms):
            return terms.get((), 0)

        def formula(values: list[int], _: Sequence[int]) -> int:
            return sum(factor * prod(values[a] for a in atoms) for atoms, factor in terms.items())

        known = self._known.get(frozenset(terms.items()))
        if known is not None:
            return known
        hint = sum(f * prod(self._sizes[a].hint for a in atoms) for atoms, f in terms.items())
        return self._add(terms, hint, formula)

    def quotient(self, top: Dim, bottom: Dim) -> Dim:
        if bottom == 0:
            raise ZeroDivisionError("a size is divided by zero")
        exact = _divide_exactly(_terms(top), _terms(bottom))
        if exact is not None:
            return self.polynomial(exact)
        key = (frozenset(_terms(top).items()), frozenset(_terms(bottom).items()))
        if key not in self._known:
            self._atoms[len(self._sizes)] = top, bottom
            # The guard above fails for a divisor of 0, so what stands in for it does not matter.
            self._known[key] = self._add(
                None,
                hint(top) // hint(bottom),
                lambda values, _: value_of(top, values) // (value_of(bottom, values) or 1),
            )
        return self._known[key]

    def decide(self, difference: Dim, relation: _Relation) -> bool:
        outcome = relation(hint(difference), 0)
        if isinstance(difference, Size):
            self._guards[difference.index, relation] = outcome
            if self._origins is not None:
                self._origins.setdefault((difference.index, relation), _origin())
        return outcome

    def formula(self, terms: _Terms) -> str:
        """Writes a polynomial in the names of its symbols, such as "2*batch*length - 1"."""
        parts = []
        for atoms, factor in sorted(terms.items(), key=lambda term: (-len(term[0]), term[0])):
            number = [str(abs(factor))] if abs(factor) != 1 or not atoms else []
            parts += ["-" if factor < 0 else "+", "*".join([*number, *map(self._atom, atoms)])]
        return " ".join(parts).removeprefix("+ ") or "0"

    def _atom(self, index: int) -> str:
        atom = self._atoms[index]
        if isinstance(atom, str):
            return atom
        top, bottom = (self.formula(_terms(dim)) for dim in atom)
        top, bottom = (f"({x})" if " " in x or "*" in x else x for x in (top, bottom))
        return f"({top} // {bottom})"

    def guards(self) -> list[tuple[str, str]]:
        """Gives each guard as a condition, with the code that recorded it if that was traced."""
        described = []
        for key, outcome in self._guards.items():
            terms = self._sizes[key[0]].terms.items()
            left, right = (
                self.formula({atoms: sign * n for atoms, n in terms if sign * n > 0})
                for sign in (1, -1)
            )
            condition = f"{left} {_SIGNS[key[1]][outcome]} {right}"
            described.append((condition, (self._origins or {}).get(key, "")))
        return described


def _origin() -> str:
    """Names the callers of a comparison, up to the first one outside this package."""
    frame: FrameType | None = sys._getframe()
    callers = []
    while frame:
        module, code = frame.f_globals.get("__name__", ""), frame.f_code
        if module != __name__ and not code.co_name.startswith("<"):
            callers.append(f"{module.removeprefix('hotshoe.')}:{frame.f_lineno} {code.co_name}")
            if not module.startswith(("hotshoe.graph.", "numpy.")):
                break
        frame = frame.f_back
    return " < ".join(dict.fromkeys([*callers[:1], *callers[-1:]]))


class Size:
    __slots__ = ("hint", "index", "table", "terms")
    __hash__ = object.__hash__
    __array_ufunc__ = None

    def __init__(self, table: SizeTable, index: int, terms: _Terms, hint: int) -> None:
        self.table, self.index, self.terms, self.hint = table, index, terms, hint

    def __add__(self, other: Dim) -> Dim:
        total = defaultdict(int, self.terms)
        for atoms, factor in _terms(other).items():
            total[atoms] += factor
        return self.table.polynomial(total)

    def __mul__(self, other: Dim) -> Dim:
        if _length(self) * _length(other) > _LONGEST_PRODUCT:
            raise OverflowError("a size is the product of too many others")
        product: _Terms = defaultdict(int)
        for atoms, factor in self.terms.items():
            for other_atoms, other_factor in _terms(other).items():
                product[tuple(sorted(atoms + other_atoms))] += factor * other_factor
        return self.table.polynomial(product)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __abs__(self) -> Dim:
        return -self if self < 0 else self

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return self.table.quotient(self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return self.table.quotient(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return self - self // other * other

    def __rmod__(self, other: Dim) -> Dim:
        return other - other // self * self

    def __eq__(self, other: Any) -> bool:
        is_integer = hasattr(other, "__index__")
        return is_integer and self.table.decide(self - other, operator.eq)

    def __lt__(self, other: Dim) -> bool:
        return self.table.decide(self - other, operator.lt)

    def __le__(self, other: Dim) -> bool:
        return self.table.decide(self - other, operator.le)

    def __gt__(self, other: Dim) -> bool:
        return not self <= other

    def __ge__(self, other: Dim) -> bool:
        return not self < other

    def __bool__(self) -> bool:
        return self != 0

    def __index__(self) -> int:
        self.table.decide(self - self.hint, operator.eq)
        return self.hint

    def __repr__(self) -> str:
        # Error messages show the sizes of the call at hand. `SizeTable.formula` gives the names.
        return repr(self.hint)


def _terms(dim: Dim) -> _Terms:
    return dim.terms if isinstance(dim, Size) else {(): operator.index(dim)}


def _length(dim: Dim) -> int:
    return sum(len(atoms) or 1 for atoms in _terms(dim))


def _divide_exactly(top: _Terms, bottom: _Terms) -> _Terms | None:
    if top == bottom:
        return {(): 1}
    if len(bottom) != 1:
        return None
    ((divisor_atoms, divisor),) = bottom.items()
    result = {}
    for atoms, factor in top.items():
        rest = list(atoms)
        for atom in divisor_atoms:
            if atom not in rest:
                return None
            rest.remove(atom)
        if factor % divisor:
            return None
        result[tuple(rest)] = factor // divisor
    return result


def hint(dim: Dim) -> int:
    """Gives the first call's value without a guard, for choices on which no result depends."""
    return dim.hint if isinstance(dim, Size) else dim


def value_of(dim: Dim, values: Sequence[int]) -> int:
    return values[dim.index] if isinstance(dim, Size) else dim


def same(a: Dim, b: Dim) -> bool:
    """Whether two sizes are equal in every call. It records no guard."""
    return a is b or (not isinstance(a, Size) and not isinstance(b, Size) and a == b)


def same_shape(a: Sequence[Dim], b: Sequence[Dim]) -> bool:
    return len(a) == len(b) and all(map(same, a, b))


def is_static(value: object) -> bool:
    """Whether a size, a shape or an attribute is free of symbols."""
    return Size not in map(type, value) if isinstance(value, tuple) else type(value) is not Size


def pinned(value: Any) -> Any:
    """Fixes each symbol in a size, a shape or an attribute at its present value, with a guard."""
    if isinstance(value, tuple):
        return tuple(map(pinned, value))
    return int(value) if isinstance(value, Size) else value


def product(dims: Sequence[Dim]) -> Dim:
    result: Dim = 1
    for dim in dims:
        result = result * dim
    return result
