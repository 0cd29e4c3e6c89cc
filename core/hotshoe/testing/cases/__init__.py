"""Operands and attributes to test each operator with.

Every module here that has a table `CASES` adds to the one below. An entry maps an operator to a
function that takes a `Case`, makes its choices with it, and gives the operands and attributes.
"""

from __future__ import annotations

import importlib
import itertools
import pkgutil
from contextlib import suppress

from hotshoe.testing.cases.drawing import Case, CaseMaker, Drawn, UnfitError

CASES: dict[str, CaseMaker] = {}
for _found in pkgutil.iter_modules(__path__, f"{__name__}."):
    CASES.update(getattr(importlib.import_module(_found.name), "CASES", {}))


def draw(op: str, number: int, operand_type: str = "float32") -> Drawn:
    """Draws an operator's numbered case, always alike. Its float32 values fit `operand_type`."""
    for attempt in itertools.count():
        with suppress(UnfitError):
            return CASES[op](Case(f"{op} {number} {attempt}", operand_type))
    raise AssertionError
