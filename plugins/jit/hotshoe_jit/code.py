"""Compiles kernels and chains, and gives them to the native half: see native/supplier.h."""

from __future__ import annotations

import ctypes
import os
import struct
from collections.abc import Callable, Collection, Hashable
from contextlib import suppress

from hotshoe import BackendError, BackendUnavailableError
from hotshoe.plugins import fill_extension
from hotshoe.toolchain import HotshoeOptions, Source, cached_library, choose_isa, has_compiler
from hotshoe_jit.support import FUNCTIONS

KERNELS = os.path.join(os.path.dirname(__file__), "kernels")

# From hotshoe/backend.h.
_OK, _UNAVAILABLE, _INTERNAL = 0, 7, 10
_MESSAGE_BYTES = 2043

# Each costs a run of the compiler, so any further ones of a model are interpreted.
_MOST_CHAINS = 12

# By the option `isa`. A probe empties them, since the next module may have another cache to fill.
_kernels: dict[str, int] = {}
_chains: dict[tuple[str, bytes], int] = {}
_prepared: set[Hashable] = set()


def build_options(isa: str) -> HotshoeOptions:
    # Only `fused` contracts, so that a chain gives the same bits whether compiled or interpreted.
    return HotshoeOptions(
        isa=isa,
        cflags=["O2", "ffp-contract=off", "fno-math-errno", "fopenmp-simd"],
        include_dirs=[KERNELS],
        libraries=["m"],
    )


def kernel_sources() -> list[str]:
    return [
        os.path.join(KERNELS, name) for name in sorted(os.listdir(KERNELS)) if name[-2:] == ".c"
    ]


def chain_source(chain: bytes) -> str:
    """C for a `Chain` of kernels.h. It is made of numbers and the names of our operators alone."""
    strips, scalars, length, *code = struct.unpack(f"<{len(chain) // 8}q", chain)
    values = [f"given[{i}]" for i in range(strips + scalars)]
    lines = [f"#define STRIPS {strips}", f"#define SCALARS {scalars}", '#include "chain.h"']
    lines.append("INLINE Vector evaluate(const Vector *given) {")
    for i in range(length):
        function, *places = code[4 * i : 4 * i + 4]
        name, count = list(FUNCTIONS.items())[function]
        lines.append(f"  Vector v{i} = op_{name}({', '.join(values[p] for p in places[:count])});")
        values.append(f"v{i}")
    return "\n".join([*lines, f"  return {values[-1]};", "}", ""])


def _address(path: str, symbol: str) -> int:
    return ctypes.addressof(ctypes.c_char.in_dll(ctypes.CDLL(path), symbol))


def _kernels_for(isa: str) -> int:
    if (address := _kernels.get(isa)) is None:
        path = cached_library("jit", kernel_sources(), build_options(choose_isa(isa)))
        address = _kernels[isa] = _address(path, "hotshoe_jit_kernels")
    return address


def _code_for(isa: str, chain: bytes) -> int:
    """Null where it is neither cached nor can be compiled."""
    if (address := _chains.get((isa, chain))) is None:
        address = 0
        if sum(map(bool, list(_chains.values()))) < _MOST_CHAINS:
            with suppress(BackendUnavailableError):
                source = Source("chain.c", chain_source(chain))
                path = cached_library("jit-chain", [source], build_options(choose_isa(isa)))
                address = _address(path, "hotshoe_jit_chain")
        _chains[isa, chain] = address
    return address


def prepare(isa: str, run: Hashable, chains: Collection[bytes]) -> None:
    """Compiles for a run of nodes at its first shape alone.

    Where a size is 1, more nodes may fuse. A chain that only another shape has is interpreted.
    """
    if (isa, run) not in _prepared:
        _prepared.add((isa, run))
        _kernels_for(isa)
        for chain in chains:
            _code_for(isa, chain)
    for chain in chains:
        _chains.setdefault((isa, chain), 0)


def _write(address: int, data: bytes) -> None:
    ctypes.memmove(address, data, len(data))


def _text(address: int) -> str:
    return ctypes.string_at(address).decode()


def _reporting(answer: Callable[[str], bytes]) -> Callable[[int, int, int], int]:
    def call(isa: int, result: int, message: int) -> int:
        try:
            _write(result, answer(_text(isa)))
        except (BackendUnavailableError, BackendError) as error:
            _write(message, str(error).encode(errors="replace")[:_MESSAGE_BYTES] + b"\0")
            return _UNAVAILABLE if isinstance(error, BackendUnavailableError) else _INTERNAL
        return _OK

    return call


def _probe(isa: str) -> bytes:
    for known in (_kernels, _chains, _prepared):
        known.clear()
    name = choose_isa(isa)
    if not has_compiler():
        _kernels_for(isa)  # Now all depends on whether they are cached.
    return name.encode() + b"\0"


def supply(library: str) -> None:
    answers = "int32_t(uintptr_t, uintptr_t, uintptr_t)"
    functions: list[tuple[str, Callable[..., int]]] = [
        (answers, _reporting(_probe)),
        (answers, _reporting(lambda isa: struct.pack("P", _kernels_for(isa)))),
        (
            "int32_t(uintptr_t, uintptr_t, int64_t, uintptr_t)",
            _supply_chain,
        ),
    ]
    fill_extension(library, "jit", "hotshoe.jit.supplier", 1, functions)


def _supply_chain(isa: int, chain: int, size: int, function: int) -> int:
    _write(function, struct.pack("P", _code_for(_text(isa), ctypes.string_at(chain, size))))
    return _OK
