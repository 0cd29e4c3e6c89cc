"""The options. QNN ignores a value that it does not know, so the core checks each one first."""

from __future__ import annotations

from hotshoe.plugins import Option

# The SoCs whose HTP has float16, by QNN's numbers for them.
SOC_MODELS = {
    "SM8450": 36,
    "SM8475": 42,
    "SM8550": 43,
    "SM8650": 57,
    "SM8750": 69,
    "SM8850": 87,
    "SC8380XP": 60,
    "SA8255": 52,
    "QCS8300": 82,
    "QCS8550": 66,
    "QCS9100": 77,
}
_PERFORMANCE_MODES = (
    "default",
    "burst",
    "sustained_high_performance",
    "high_performance",
    "balanced",
    "low_balanced",
    "high_power_saver",
    "power_saver",
    "low_power_saver",
    "extreme_power_saver",
)

OPTIONS = (
    Option("soc", "auto", "The SoC to compile for.", choices=("auto", *SOC_MODELS)),
    Option("vtcm_mb", 0, "MiB of on-chip memory to use; 0 leaves it to QNN.", limits=(0, 8)),
    Option(
        "performance_mode",
        "default",
        "HTP's balance of speed and power.",
        choices=_PERFORMANCE_MODES,
        run_time_only=True,
    ),
    Option("check_range", True, "Raise when a value inside a partition leaves float16's range."),
)
