"""The values of `coreai_compute_unit`, and what each one is to the SDK."""

from __future__ import annotations

from typing import Any

COMPUTE_UNIT = "coreai_compute_unit"

# These are the names of the constructors of SpecializationOptions, and of ComputeUnitKind.
_PRESETS = ("default", "cpu_only")
_PREFERENCES = {"prefer_cpu": "cpu", "prefer_gpu": "gpu", "prefer_neural_engine": "neural_engine"}
UNITS = (*_PRESETS, *_PREFERENCES)


def specialization(unit: str) -> Any:
    """Gives the SDK's options for `unit`, or None where it has only the CPU and takes none."""
    from coreai import runtime

    options = runtime.SpecializationOptions
    if not options.is_supported():
        return None
    if unit in _PRESETS:
        return getattr(options, unit)()
    kind = getattr(runtime.ComputeUnitKind, _PREFERENCES[unit])()
    return options.from_preferred_compute_unit_kind(kind)


def describe(unit: str, *, has_only_cpu: bool) -> str:
    if not has_only_cpu:
        return f"Core AI, {unit}"
    effect = "runs on" if _PREFERENCES.get(unit, "cpu") == "cpu" else "falls back to"
    return f"Core AI's CPU runtime: {unit} {effect} the CPU, the only unit here"
