"""A plugin with both its halves loaded."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import pluggy

from hotshoe.cache.builds import build_of
from hotshoe.digest import digest
from hotshoe.errors import BackendError, BackendUnavailableError, HotshoeError, OptionError
from hotshoe.native import cpu_signature, ffi, interruptions, lib, new_sized, text
from hotshoe.options import OptionValue, checked_key, os_bytes
from hotshoe.plugins import native_options
from hotshoe.plugins.discovery import PORTABLE, BackendInfo
from hotshoe.plugins.hooks import BackendSpec, Hooks, Options
from hotshoe.plugins.versions import import_half
from hotshoe.version import __version__

_REQUIRED_HOOKS = ("hotshoe_backend", "hotshoe_decline", "hotshoe_lower")
_USUAL_CURE = "upgrade or reinstall the plugin, or choose another backend"
_BOOLS = {"true": True, "false": False}

_lock = threading.RLock()
# Not by version: an upgrade under a running process replaces neither half.
_loaded: dict[tuple[str, str], Plugin] = {}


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
    is_float16: bool
    """It computes float32 tensors in float16."""


class Plugin:
    def __init__(self, info: BackendInfo, before_opening: Callable[[Plugin], None] | None) -> None:
        self.name = info.name
        module, half, self.hooks_version = import_half(info.entry_point)
        # A manager for each plugin, so that one's faults stay its own.
        manager = pluggy.PluginManager("hotshoe")
        manager.add_hookspecs(Hooks)
        manager.register(half)
        manager.check_pending()
        self._hooks = manager.hook
        if missing := [name for name in _REQUIRED_HOOKS if not self._implements(name)]:
            raise BackendError(f"it lacks the hooks {', '.join(missing)}; {_USUAL_CURE}")
        self.spec: BackendSpec = self._hooks.hotshoe_backend()
        if not isinstance(self.spec, BackendSpec):
            raise BackendError(f"hotshoe_backend gave no BackendSpec; {_USUAL_CURE}")
        if self._implements("hotshoe_passes"):
            self._check_passes()
        if before_opening:
            before_opening(self)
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
            raise BackendError(text(error.message))
        return table[0]

    def hook(self, name: str, options: Options | None = None) -> Callable[..., Any]:
        """A hook as a function of its first argument, if it has one.

        It goes straight to the implementation: a hook is called for every node at every new shape.
        """
        caller = getattr(self._hooks, name)
        if not self._implements(name):
            return lambda subject=None: None
        implementation = caller.get_hookimpls()[-1]
        function, wanted = implementation.function, implementation.argnames

        def call(subject: object = None) -> Any:
            try:
                return function(*[options if key == "options" else subject for key in wanted])
            except (HotshoeError, MemoryError):
                raise
            except (Exception, SystemExit) as error:
                raise BackendError(f"backend {self.name!r} failed in {name}: {error!r}") from error

        return call

    def parsed(self, key: str, value: OptionValue) -> OptionValue:
        """A command line's text as the option's type. If it is none, `configure` will say so."""
        spec = self.option_specs.get(key)
        if not spec or not isinstance(value, str):
            return value
        if spec.type is bool:
            return _BOOLS.get(value.lower(), value)
        return int(value) if spec.type is int and value.removeprefix("-").isdecimal() else value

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

    def configure(self, overrides: Mapping[str, Any], *, probe: bool = True) -> Backend:
        """Checks the options, and then probes the device. Without a probe it can only lower."""
        settled = ffi.new("HsOptions *")
        try:
            with _lock:
                native_options.call(lib.hs_get_defaults, self.table, settled)
        except OptionError as fault:  # The plugin's, not the caller's, so "auto" goes on.
            raise BackendUnavailableError(
                f"backend {self.name!r} does not give its options: {fault}; {_USUAL_CURE}"
            ) from fault
        for key, value in overrides.items():
            option = native_options.to_native(key, value)
            native_options.call(lib.hs_override_option, self.table, settled, option)
        options = native_options.to_mapping(settled)

        device, error = new_sized("HsDevice"), new_sized("HsError")
        if probe and (status := self.table.probe(self.table.context, settled, device, error)):
            interruptions.raise_kept()
            cause = text(error.message) or f"its probe gave status {status}"
            cure = "" if "; " in cause else "; use another backend on this machine"
            raise BackendUnavailableError(f"backend {self.name!r} cannot run here: {cause}{cure}")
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
            bool(device.flags & lib.HS_DEVICE_FLOAT16),
        )


def changed_defaults(info: BackendInfo) -> dict[str, OptionValue]:
    """The defaults in force, if `set_option` may have changed any. It loads no plugin."""
    plugin = _loaded.get((info.name, info.entry_point))
    return {key: plugin.get_default(key) for key in plugin.option_specs} if plugin else {}


def _explained(error: BaseException) -> str:
    """The cause, a semicolon and the cure."""
    if isinstance(error, BackendError) and "; " in str(error):
        return str(error)
    if isinstance(error, ModuleNotFoundError) and error.name:
        return f"it imports {error.name!r}, which is not installed; install it, or {_USUAL_CURE}"
    return f"{error if isinstance(error, HotshoeError) else repr(error)}; {_USUAL_CURE}"


def load_plugin(
    info: BackendInfo, before_opening: Callable[[Plugin], None] | None = None
) -> Plugin:
    """Imports the plugin and opens its library, once."""
    key = info.name, info.entry_point
    with _lock:
        if key not in _loaded:
            try:
                _loaded[key] = Plugin(info, before_opening)
            except (Exception, SystemExit) as error:
                raise BackendUnavailableError(
                    f"backend {info.name!r} {info.version} does not load in Hotshoe "
                    f"{__version__}: {_explained(error)}"
                ) from error
        return _loaded[key]
