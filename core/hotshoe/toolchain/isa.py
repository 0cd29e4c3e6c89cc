"""Finds the usable instruction sets: the CPU, the OS and a trial compile must all agree."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import NamedTuple

from hotshoe.digest import digest
from hotshoe.errors import BackendUnavailableError, OptionError
from hotshoe.native import lib
from hotshoe.toolchain.builder import Builder, make
from hotshoe.toolchain.code_cache import cached_code, runs_here
from hotshoe.toolchain.commands import BuildError
from hotshoe.toolchain.compilers import find_compiler
from hotshoe.toolchain.options import SharedLibraryOptions
from hotshoe.toolchain.sources import Source

AUTO = "auto"


class _Isa(NamedTuple):
    bit: int
    """Its bit in the result of `hs_cpu_isas`."""
    header: str
    statements: str
    """They use `float *x`, and need each extension that the set's flags turn on."""


_BEST_FIRST = {
    "avx512": _Isa(
        lib.HS_ISA_AVX512,
        "immintrin.h",
        "__m512 v = _mm512_loadu_ps(x);"
        "__m512i n = _mm512_abs_epi16(_mm512_castps_si512(_mm512_and_ps(v, v)));"
        "_mm512_storeu_ps(x, _mm512_fmadd_ps(v, v, _mm512_castsi512_ps(n)));"
        "_mm256_mask_storeu_ps(x, 5, _mm512_castps512_ps256(v));",
    ),
    "avx2": _Isa(
        lib.HS_ISA_AVX2,
        "immintrin.h",
        "__m256 v = _mm256_cvtph_ps(_mm_castps_si128(_mm_loadu_ps(x)));"
        "__m256i n = _mm256_abs_epi32(_mm256_castps_si256(v));"
        "_mm256_storeu_ps(x, _mm256_fmadd_ps(v, v, _mm256_castsi256_ps(n)));",
    ),
    "neon": _Isa(
        lib.HS_ISA_NEON,
        "arm_neon.h",
        "float32x4_t v = vld1q_f32(x); x[0] = vaddvq_f32(vfmaq_laneq_f32(v, v, v, 1));",
    ),
    "scalar": _Isa(0, "string.h", "memmove(x, x + 1, 4 * sizeof *x);"),
}


def checked_isa(name: object) -> str:
    if not isinstance(name, str) or name not in _BEST_FIRST:
        raise OptionError(f"isa must be one of {', '.join([AUTO, *_BEST_FIRST])}, not {name!r}")
    return name


def supported_isas() -> tuple[str, ...]:
    """Lists the sets that the CPU has and the OS enables, best first. No compiler is asked."""
    bits = lib.hs_cpu_isas()
    return tuple(name for name, isa in _BEST_FIRST.items() if bits & isa.bit == isa.bit)


def _trial(name: str) -> bytes:
    """Builds and links a little code for this set. Raises BuildError if that fails."""
    isa, options = _BEST_FIRST[name], SharedLibraryOptions()
    options.isa = name
    trial = Source("trial.c", f"#include <{isa.header}>\nvoid f(float *x) {{{isa.statements}}}\n")
    code = make(Builder(options), f"trial-{name}", [trial], is_quiet=True).code
    if not runs_here(code):
        raise BuildError(f"{find_compiler().command[0]} builds for another machine")
    return code


def _first_to_pass(names: Sequence[str]) -> bytes:
    """Gives the first trial library that builds, followed by the errors of the earlier sets.

    If none passes it raises, and so nothing is cached: the cause may be a missing package.
    """
    failures: list[str] = []
    for name in names:
        try:
            return _trial(name) + b"\0" + json.dumps(failures).encode()
        except BuildError as error:
            failures.append(str(error))
    raise BuildError(failures[-1])


def choose_isa(wanted: str = AUTO) -> str:
    """Gives the best usable instruction set, or checks the named one and raises if it is not."""
    supported = supported_isas()
    if wanted != AUTO and checked_isa(wanted) not in supported:
        raise BackendUnavailableError(
            f"this CPU or its OS lacks {wanted}",
            hint=f"choose one of {', '.join([AUTO, *supported])}",
        )
    names = supported if wanted == AUTO else supported[supported.index(wanted) :]
    request = digest([_BEST_FIRST[name] for name in names])
    try:
        verdict = cached_code(request, ["c"], lambda: _first_to_pass(names))
    except BuildError as error:
        raise BackendUnavailableError(f"the C compiler cannot be used here: {error}") from None
    failures = json.loads(verdict.rpartition(b"\0")[2])
    if failures and wanted != AUTO:
        raise BackendUnavailableError(f"the C compiler cannot build for {wanted}: {failures[0]}")
    return names[len(failures)]
