"""Holds each plan to the caller's choice of backends, so that nothing runs elsewhere in silence."""

from __future__ import annotations

from collections.abc import Sequence

from hotshoe.errors import UnsupportedError
from hotshoe.planning.plan import Plan
from hotshoe.plugins.selection import Selection, Skipped
from hotshoe.report import Declined, describe_declined, printable


def _causes(plan: Plan, selection: Selection) -> str:
    causes = [describe_declined(map(Declined._make, plan.summary().declined))]
    causes += [f"{backend} {reason}" for backend, reason in selection.skipped]
    return "; ".join(filter(None, causes))


def _runs_on_none_named(plan: Plan, selection: Selection) -> bool:
    return bool(plan.backends) and not any(map(selection.names, plan.backends))


class Placement:
    """All the methods of a model share one, so that a model warns only once."""

    def __init__(self, strict: bool = False) -> None:
        self._strict, self._has_warned = strict, False

    def check(self, plan: Plan, selection: Selection) -> None:
        """Raises if `strict`, or a single named backend, rules the plan out."""
        if self._strict and not all(map(selection.names, plan.backends)):
            problem = "strict=True, but some nodes would run on portable"
            hint = "to run it, drop strict, or add 'portable' to a list of backends"
        elif isinstance(selection.choice, str) and _runs_on_none_named(plan, selection):
            problem = f"backend {selection.choice!r} takes no part of the model"
            hint = "to run it, choose another backend, or 'auto'"
        else:
            return
        raise UnsupportedError(_causes(plan, selection), problem=problem, hint=hint)

    def warn(self, plan: Plan, selection: Selection, failed: Sequence[Skipped]) -> None:
        """Logs that no named backend runs any of the plan, or else which backends have `failed`."""
        if self._has_warned:
            return
        if _runs_on_none_named(plan, selection):
            causes = _causes(plan, selection)
            message = f"none of the backends {list(selection.choice)} takes any part: {causes}"
        elif failed:
            message = "; ".join(f"backend {backend!r} {reason}" for backend, reason in failed)
        else:
            return
        import logging

        self._has_warned = True
        used = ", ".join(sorted(plan.backends))
        logging.getLogger("hotshoe").warning(
            "the model runs on %s, as %s", used, printable(message)
        )
