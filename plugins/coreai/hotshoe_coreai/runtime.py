"""The backend's `PythonRuntime`: its options, its probe and the way to an executable."""

from __future__ import annotations

import os
import sys
from importlib.util import find_spec

from hotshoe import BackendUnavailableError
from hotshoe.plugins import Device, Executable, Option, Options, Step
from hotshoe_coreai import lifetime
from hotshoe_coreai.compute_units import COMPUTE_UNIT, UNITS, describe

CACHE_DIR = "coreai_cache_dir"

_RANK = 200
_FIRST_MACOS_WITH_CORE_AI = 27
_IS_MACOS = sys.platform == "darwin"
_INSTALL = "run: pip install coreai-core (it has wheels for macOS on arm64 and Linux on x86-64)"


def _sdk_build() -> str:
    """Names the installed wheel by its version. `importlib.metadata` is slow to import."""
    spec = find_spec("coreai")
    if spec is None or spec.origin is None:
        raise BackendUnavailableError("Apple's coreai-core is not installed", hint=_INSTALL)
    names = os.listdir(os.path.dirname(os.path.dirname(spec.origin)))
    return " ".join(sorted(name for name in names if name.startswith("coreai_core-")))


def _system_framework() -> str:
    """Gives the version of macOS if the SDK uses its Core AI, which alone reaches GPU and NPU."""
    if not _IS_MACOS:
        return ""
    import platform

    version = platform.mac_ver()[0]
    if int(version.partition(".")[0]) < _FIRST_MACOS_WITH_CORE_AI:
        return ""
    # The environment, and the way that it was installed, can still make the SDK use its own.
    from coreai.runtime import SpecializationOptions

    return version if SpecializationOptions.is_supported() else ""


class Runtime:
    blob_versions = range(1, 3)
    options = (
        Option(COMPUTE_UNIT, "default", "The unit to prefer, or cpu_only.", choices=UNITS),
        Option(CACHE_DIR, "", "The cache directory, if not the usual one.", run_time_only=True),
    )

    def probe(self, options: Options) -> Device:
        lifetime.refuse_if_forked()
        build, framework = _sdk_build(), _system_framework()
        description = describe(str(options[COMPUTE_UNIT]), has_only_cpu=not framework)
        return Device(description, _RANK, not framework, f"{build} {framework}")

    def init(self, step: Step) -> Executable:
        with lifetime.inside_sdk():
            try:
                from hotshoe_coreai.executable import Function
            except ImportError as error:
                raise BackendUnavailableError(
                    f"Apple's coreai-core does not load: {error}", hint=_INSTALL
                ) from error
            return Function(step)
