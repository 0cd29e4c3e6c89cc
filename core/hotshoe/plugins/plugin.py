"""A plugin with both its halves loaded."""

from __future__ import annotations

import importlib
import os
import threading
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any, NamedTuple

import pluggy

from hotshoe.cache.builds import build_of
from hotshoe.digest import digest
from hotshoe.errors import BackendError, BackendUnavailableError, HotshoeError
from hotshoe.native import cpu_signature, ffi, interruptions, lib, new_sized, text
from hotshoe.options import OptionValue, checked_key, os_bytes
from hotshoe.plugins import native_options
from hotshoe.plugins.discovery import PORTABLE, BackendInfo
from hotshoe.plugins.hooks import BackendSpec, Hooks, Options

_REQUIRED_HOOKS = ("hotshoe_backend", "hotshoe_decline", "hotshoe_lower")

_lock = threading.RLock()
_loaded: dict[BackendInfo, Plugin] = {}


class Backend(NamedTuple):
    """A plugin with its options settled, and a device that can run."""

    name: str
    plugin: Plugin
    options: Options
    native_options: Any
    rank: int
    is_emulated: bool
    device: str
    identity: bytes
    """All about the backend that its blobs and packed weights depend on."""


class Plugin:
    def __init__(self, info: BackendInfo) -> None:
        self.name = info.name
        module_name, _, attribute = info.entry_point.partition(":")
        module = importlib.import_module(module_name.strip())
        # A manager for each plugin, so that one's faults stay its own.
        manager = pluggy.PluginManager("hotshoe")
        manager.add_hookspecs(Hooks)
        manager.register(reduce(getattr, filter(None, attribute.strip().split(".")), module))
        manager.check_pending()
        self._hooks = manager.hook
        if missing := [name for name in _REQUIRED_HOOKS if not self._implements(name)]:
            raise BackendError(f"it lacks the hooks {', '.join(missing)}")
        self.spec: BackendSpec = self._hooks.hotshoe_backend()
        if self._implements("hotshoe_passes"):
            self._check_passes()
        self.table = self._register()
        self.option_specs = native_options.declared(self.table)
        code = [*(getattr(module, "__path__", None) or [module.__file__ or ""])]
        if isinstance(self.spec.runtime, str | os.PathLike):
            code.append(os.fspath(self.spec.runtime))
        self._build = digest(info, build_of(*code))

    def _implements(self, hook: str) -> bool:
        return bool(getattr(self._hooks, hook).get_hookimpls())

    def _check_passes(self) -> None:
        from hotshoe.passes import PassManager, pipeline

        PassManager(pipeline(self.hook("hotshoe_passes")() or ()))

    def _register(self) -> Any:
        table, error = ffi.new("HsBackend **"), new_sized("HsError")
        runtime, name = self.spec.runtime, os_bytes(self.name)
        if self.name == PORTABLE:
            status = lib.hs_enter_plugin(lib.hs_portable_entry, name, table, error)
        elif isinstance(runtime, str | os.PathLike):
            status = lib.hs_open_plugin(os.fsencode(runtime), name, table, error)
        else:
            from hotshoe.plugins.callbacks import CallbackTable

            self._callbacks = CallbackTable(self.name, runtime)
            status = lib.hs_enter_plugin(self._callbacks.entry, name, table, error)
        if status:
            raise BackendError(text(error.message) or f"its entry function gave status {status}")
        return table[0]

    def hook(self, name: str, options: Options | None = None) -> Callable[..., Any]:
        """A hook as a function of its first argument, if it has one.

        It goes straight to the implementation: a hook is called for every node at every new shape.
        """
        caller = getattr(self._hooks, name)
        if not self._implements(name):
            return lambda: None
        implementation = caller.get_hookimpls()[-1]
        function, wanted = implementation.function, implementation.argnames

        def call(subject: object = None) -> Any:
            try:
                return function(*[options if key == "options" else subject for key in wanted])
            except (HotshoeError, MemoryError):
                raise
            except Exception as error:
                raise BackendError(f"backend {self.name!r} failed in {name}: {error!r}") from error

        return call

    def set_default(self, key: str, value: object) -> None:
        with _lock:
            native_options.call(
                lib.hs_set_default, self.table, native_options.to_native(key, value)
            )

    def get_default(self, key: str) -> OptionValue:
        option = new_sized("HsOption")
        with _lock:
            native_options.call(lib.hs_get_default, self.table, os_bytes(checked_key(key)), option)
        return native_options.from_native(option)

    def configure(self, overrides: Mapping[str, Any]) -> Backend:
        """Checks the options, and then probes the device."""
        settled = ffi.new("HsOptions *")
        with _lock:
            native_options.call(lib.hs_get_defaults, self.table, settled)
        for key, value in overrides.items():
            option = native_options.to_native(key, value)
            native_options.call(lib.hs_override_option, self.table, settled, option)
        options = native_options.to_mapping(settled)

        device, error = new_sized("HsDevice"), new_sized("HsError")
        if status := self.table.probe(self.table.context, settled, device, error):
            interruptions.raise_kept()
            cause = text(error.message) or f"its probe gave status {status}"
            raise BackendUnavailableError(f"backend {self.name!r} cannot run here: {cause}")
        keyed = [item for item in options.items() if self.option_specs[item[0]].is_in_cache_key]
        return Backend(
            self.name,
            self,
            options,
            settled,
            device.rank,
            bool(device.flags & lib.HS_DEVICE_EMULATED),
            text(device.description),
            digest(self._build, cpu_signature(), text(device.identity), keyed),
        )


def changed_defaults(info: BackendInfo) -> dict[str, OptionValue]:
    """The defaults in force, if `set_option` may have changed any. It loads no plugin."""
    plugin = _loaded.get(info)
    return {key: plugin.get_default(key) for key in plugin.option_specs} if plugin else {}


def load_plugin(info: BackendInfo) -> Plugin:
    """Imports the plugin and opens its library, once."""
    with _lock:
        if info not in _loaded:
            try:
                _loaded[info] = Plugin(info)
            except (Exception, SystemExit) as error:
                cause = str(error) if isinstance(error, HotshoeError) else repr(error)
                raise BackendUnavailableError(
                    f"backend {info.name!r} ({info.version}) does not load: {cause}. "
                    "Reinstall it, or choose another backend"
                ) from error
        return _loaded[info]
