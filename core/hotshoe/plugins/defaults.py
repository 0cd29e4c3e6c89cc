"""The process-wide defaults of backends' options."""

from __future__ import annotations

from hotshoe.cache import Cache
from hotshoe.errors import OptionError
from hotshoe.forking import fork_waits
from hotshoe.options import BackendOptions, OptionValue
from hotshoe.plugins.discovery import installed
from hotshoe.plugins.plugin import Plugin, load_plugin

unclaimed: dict[str, BackendOptions] = {}
"""The options that were set for backends that are not installed."""


def _plugin(backend: str) -> Plugin | None:
    if not isinstance(backend, str):
        raise OptionError(f"a backend's name is a string, not {backend!r}")
    info = installed(Cache(None), [backend]).get(backend)
    return load_plugin(info) if info else None


def set_option(backend: str, key: str, value: OptionValue) -> None:
    """Sets a default for modules loaded from now on. Options given to `load` win over it.

    For a backend that is not installed it has no effect, and reports list it.
    """
    with fork_waits():
        if plugin := _plugin(backend):
            plugin.set_default(key, value)
        else:
            unclaimed.setdefault(backend, BackendOptions())[key] = value


def get_option(backend: str, key: str) -> OptionValue:
    """Gives the default in force: what was last set, or else what the backend declares."""
    with fork_waits():
        plugin = _plugin(backend)
        return plugin.get_default(key) if plugin else unclaimed.get(backend, BackendOptions())[key]
