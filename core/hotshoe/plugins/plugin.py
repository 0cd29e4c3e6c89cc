"""Loads a plugin's two halves, calls its hooks, and configures it into a backend."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

import pluggy

from hotshoe.cache.builds import build_of
from hotshoe.digest import digest
from hotshoe.errors import BackendError, BackendUnavailableError, HotshoeError, OptionError
from hotshoe.native import cause_and_hint, cpu_signature, ffi, interruptions, lib, new_sized, text
from hotshoe.options import OptionValue, checked_key, os_bytes
from hotshoe.plugins import native_options
from hotshoe.plugins.discovery import BackendInfo
from hotshoe.plugins.hooks import BackendSpec, Hooks, Options, Partition, Program
from hotshoe.plugins.versions import import_half
from hotshoe.version import __version__

if TYPE_CHECKING:
    from hotshoe.graph import Node
    from hotshoe.passes import Pass

_REQUIRED_HOOKS = ("hotshoe_backend", "hotshoe_decline", "hotshoe_lower")
_REINSTALL = "upgrade or reinstall the plugin, or choose another backend"
_BOOLS = {"true": True, "false": False}

_lock = threading.RLock()
# The keys have no version, since an upgrade under a running process replaces neither half.
_imported: dict[tuple[str, str], PythonHalf] = {}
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
    """A digest of everything about the backend that its blobs and packed weights depend on."""
    is_float16: bool
    """Whether it computes float32 tensors in float16."""

    @property
    def takes_symbols(self) -> bool:
        return self.plugin.spec.takes_symbols

    def decline(self, node: Node) -> str | None:
        """Gives the reason why the backend does not take the node, or None if it does."""
        reason = self.plugin.python.call("hotshoe_decline", node=node, options=self.options)
        return None if reason is None else str(reason)

    def lower(self, partition: Partition) -> Program:
        program = self.plugin.python.call(
            "hotshoe_lower", partition=partition, options=self.options
        )
        if not isinstance(program, Program) or not all(x.constant for x in program.weights):
            raise BackendError("gave no Program with constants for its weights", backend=self.name)
        return program


class PythonHalf:
    """A plugin's hooks. Each plugin has its own pluggy manager, so a faulty one harms no other."""

    def __init__(self, info: BackendInfo) -> None:
        self.name = info.name
        self.module, hooks, self.hooks_version = import_half(info.entry_point)
        manager = pluggy.PluginManager("hotshoe")
        manager.add_hookspecs(Hooks)
        manager.register(hooks)
        manager.check_pending()
        self._hooks = manager.hook
        if missing := [name for name in _REQUIRED_HOOKS if not self.implements(name)]:
            raise BackendError(f"it lacks the hooks {', '.join(missing)}", hint=_REINSTALL)

    def implements(self, hook: str) -> bool:
        return bool(getattr(self._hooks, hook).get_hookimpls())

    def call(self, hook: str, **arguments: object) -> Any:
        """Calls a hook. Whatever it raises comes out as a HotshoeError that names the backend."""
        try:
            return getattr(self._hooks, hook)(**arguments)
        except HotshoeError as error:
            error.backend = error.backend or self.name
            raise
        except MemoryError:
            raise
        except (Exception, SystemExit) as error:
            raise BackendError(
                repr(error), backend=self.name, problem=f"failed in {hook}", hint=_REINSTALL
            ) from error


class Plugin:
    """A plugin whose native half is registered."""

    def __init__(self, info: BackendInfo, before_opening: Callable[[Plugin], None] | None) -> None:
        self.name, self.python = info.name, import_plugin(info)
        self.hooks_version = self.python.hooks_version
        self._may_tune = self.python.implements("hotshoe_tune")
        self.spec: BackendSpec = self.python.call("hotshoe_backend")
        if not isinstance(self.spec, BackendSpec):
            raise BackendError("hotshoe_backend gave no BackendSpec", hint=_REINSTALL)
        if self.python.implements("hotshoe_passes"):
            from hotshoe.passes import PassManager, pipeline

            PassManager(pipeline(self.passes()))
        if before_opening:
            before_opening(self)
        self.table = self._register()
        self.option_specs = native_options.declared(self.table)
        package = sys.modules[self.python.module.__name__.partition(".")[0]]
        # A namespace package may hold other distributions' code too.
        package = package if getattr(package, "__file__", None) else self.python.module
        code = [*(getattr(package, "__path__", None) or [package.__file__ or ""])]
        if isinstance(self.spec.runtime, str | os.PathLike):
            code.append(os.fspath(self.spec.runtime))
        self._build = digest(info, build_of(*code))

    def _register(self) -> Any:
        table, error = ffi.new("HsBackend **"), new_sized("HsError")
        runtime, name = self.spec.runtime, os_bytes(self.name)
        if isinstance(runtime, str | os.PathLike):
            status = lib.hs_open_plugin(os.fsencode(runtime), name, table, error)
        else:
            from hotshoe.plugins.callbacks import CallbackTable

            self._callbacks = CallbackTable(self.name, runtime)
            status = lib.hs_enter_plugin(self._callbacks.entry, name, table, error)
        if status:
            cause, hint = cause_and_hint(error)
            raise BackendError(cause, hint=hint)
        return table[0]

    def passes(self) -> Sequence[Pass]:
        return self.python.call("hotshoe_passes") or ()

    def tune(self) -> None:
        """Tuning is only a gain, so a hook that fails is logged once and not called again."""
        if not self._may_tune:
            return
        try:
            self.python.call("hotshoe_tune", find_extension=self._extension_address)
        except HotshoeError as error:
            import logging

            self._may_tune = False
            logging.getLogger("hotshoe").warning("%s", error)

    def _extension_address(self, name: str, version: int) -> int:
        table = lib.hs_backend_extension(self.table, name.encode(), version)
        return int(ffi.cast("uintptr_t", table))

    def parsed(self, key: str, value: OptionValue) -> OptionValue:
        """Converts a command line's text to the option's type, or leaves it for `configure`."""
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
        """Checks the options, and then probes the device. An unprobed backend can only lower."""
        settled = ffi.new("HsOptions *")
        try:
            with _lock:
                native_options.call(lib.hs_get_defaults, self.table, settled)
        except OptionError as fault:
            # The fault is the plugin's and not the caller's, so "auto" must be able to go on.
            raise BackendUnavailableError(
                fault.cause, backend=self.name, problem="does not give its options", hint=_REINSTALL
            ) from fault
        for key, value in overrides.items():
            option = native_options.to_native(key, value)
            native_options.call(lib.hs_override_option, self.table, settled, option)
        options = native_options.to_mapping(settled)

        device, error = new_sized("HsDevice"), new_sized("HsError")
        if probe and (status := self.table.probe(self.table.context, settled, device, error)):
            interruptions.raise_kept()
            cause, hint = cause_and_hint(error)
            raise BackendUnavailableError(
                cause or f"its probe gave status {status}",
                backend=self.name,
                problem="cannot run here",
                hint=hint or "use another backend on this machine",
            )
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
    """Gives the defaults in force, if `set_option` may have changed any. It loads no plugin."""
    plugin = _loaded.get((info.name, info.entry_point))
    return {key: plugin.get_default(key) for key in plugin.option_specs} if plugin else {}


@contextmanager
def _loading(info: BackendInfo) -> Iterator[None]:
    """Turns any failure to load a plugin into a BackendUnavailableError."""
    try:
        with _lock:
            yield
    except (Exception, SystemExit) as error:
        cause, hint = repr(error), _REINSTALL
        if isinstance(error, BackendError):
            cause, hint = error.cause, error.hint
        elif isinstance(error, HotshoeError):
            cause = str(error)
        elif isinstance(error, ModuleNotFoundError) and error.name:
            cause = f"it imports {error.name!r}, which is not installed"
            hint = f"install it, or {_REINSTALL}"
        problem = f"{info.version} does not load in Hotshoe {__version__}"
        raise BackendUnavailableError(
            cause, backend=info.name, problem=problem, hint=hint
        ) from error


def import_plugin(info: BackendInfo) -> PythonHalf:
    """Imports a plugin's Python half, once."""
    key = info.name, info.entry_point
    with _loading(info):
        if key not in _imported:
            _imported[key] = PythonHalf(info)
        return _imported[key]


def load_plugin(
    info: BackendInfo, before_opening: Callable[[Plugin], None] | None = None
) -> Plugin:
    """Imports a plugin and opens its library, once."""
    key = info.name, info.entry_point
    with _loading(info):
        if key not in _loaded:
            _loaded[key] = Plugin(info, before_opening)
        return _loaded[key]
