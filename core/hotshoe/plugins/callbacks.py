"""Fills the C ABI's table with cffi callbacks to a `PythonRuntime`."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from hotshoe.digest import digest
from hotshoe.errors import BackendUnavailableError, HotshoeError, InputError, UnsupportedError
from hotshoe.native import ffi, interruptions, lib, text
from hotshoe.native.tensors import dtype_of, shape_of, view
from hotshoe.options import os_bytes
from hotshoe.plugins import native_options
from hotshoe.plugins.python_runtime import Executable, Option, PythonRuntime, TensorType
from hotshoe.signature import Array

_STATUSES: dict[type[BaseException], int] = {
    BackendUnavailableError: lib.HS_UNAVAILABLE,
    UnsupportedError: lib.HS_UNSUPPORTED,
    InputError: lib.HS_BAD_DATA,
    MemoryError: lib.HS_OUT_OF_MEMORY,
}


_registered: list[CallbackTable] = []


class _HostError(BaseException):
    """A host service failed, and has written its message. No plugin should catch this."""


def _set_text(struct: Any, field: str, value: str) -> None:
    setattr(
        struct, field, value.encode(errors="replace")[: len(getattr(struct, field)) - 1] + b"\0"
    )


def _set_error(target: Any, error: Exception) -> None:
    _set_text(target, "message", error.reason if isinstance(error, HotshoeError) else repr(error))
    if isinstance(error, HotshoeError) and error.hint:
        target.hint_offset = len(error.reason.encode(errors="replace")) - len(
            error.hint.encode(errors="replace")
        )


def _types(tensors: Any, count: int) -> list[TensorType]:
    return [TensorType(dtype_of(tensor), shape_of(tensor)) for tensor in tensors[0:count]]


class _Step:
    def __init__(self, host: Any, args: Any, error: Any) -> None:
        self._host, self._store, self._error = host, args.weight_store, error
        self.blob = bytes(ffi.buffer(args.blob, args.blob_size))
        self.inputs = _types(args.inputs, args.input_count)
        self.outputs = _types(args.outputs, args.output_count)
        self.weights = _types(args.weights, args.weight_count)
        self.options = native_options.to_mapping(args.options)
        self.threads = int(host.thread_budget(args.session))

    def _ask(self, service: Any, *arguments: object, may_miss: bool = False) -> bool:
        status = service(self._store, *arguments, self._error)
        if status and not (may_miss and status == lib.HS_NOT_FOUND):
            raise _HostError(status)
        return not status

    def read_weight(self, index: int) -> Array:
        array = np.empty(self.weights[index].shape, self.weights[index].dtype)
        self._ask(self._host.read_weight, index, ffi.from_buffer(array))
        return array

    def packed(self, pack: Callable[[], bytes]) -> memoryview:
        sources = ffi.new("uint32_t[]", list(range(len(self.weights))))
        recipe = ffi.from_buffer(digest(self.blob, self.inputs, self.outputs))
        key = ffi.new(
            "HsPackKey *", [ffi.sizeof("HsPackKey"), len(sources), len(recipe), sources, recipe]
        )
        data, size = ffi.new("void **"), ffi.new("uint64_t *")
        if not self._ask(self._host.find_packed, key, data, size, may_miss=True):
            made = ffi.from_buffer(pack())
            size[0] = len(made)
            self._ask(self._host.store_packed, key, made, len(made), data)
        return memoryview(ffi.buffer(data[0], size[0])).toreadonly()


class CallbackTable:
    """An HsBackend of callbacks. It lives as long as the process, as the ABI requires."""

    def __init__(self, name: str, runtime: PythonRuntime) -> None:
        self._runtime, self._host = runtime, None
        self._defaults: dict[str, Any] = {}
        self._executables: dict[int, tuple[Executable, _Step]] = {}
        self._handles = itertools.count(1)
        self._kept: list[Any] = []
        specs = self._keep("HsOptionSpec[]", [self._spec(option) for option in runtime.options])
        fields = dict(ffi.typeof("HsBackend").fields)
        slots = {
            slot: self._guarded(fields[slot].type, getattr(self, f"_{slot}"))
            for slot in ("probe", "set_option", "get_option", "init", "execute")
        }
        self._kept += [
            *slots.values(),
            destroy := ffi.callback(fields["destroy"].type, self._destroy),
            aliased := ffi.callback(fields["aliased_input"].type, self._aliased_input, error=-1),
        ]
        self._table = self._keep(
            "HsBackend *",
            {
                "struct_size": ffi.sizeof("HsBackend"),
                "abi": [lib.HS_ABI_MAJOR, lib.HS_ABI_MINOR, 0],
                "option_count": len(specs),
                "option_stride": ffi.sizeof("HsOptionSpec"),
                "options": specs,
                "name": self._string(name),
                "destroy": destroy,
                "aliased_input": aliased,
                **slots,
            },
        )
        if versions := getattr(runtime, "blob_versions", None):
            self._offer_stored_blobs(fields["find_extension"].type, versions)
        self.entry = ffi.callback("HsPluginEntry", self._enter)

    def _offer_stored_blobs(self, signature: Any, versions: range) -> None:
        """Adds the extension of hotshoe/stored_blobs.h to the table."""
        table = self._keep("uint32_t[3]", [ffi.sizeof("uint32_t[3]"), versions[-1], versions[0]])

        def find(_context: Any, name: Any, version: int) -> Any:
            return (
                table if (ffi.string(name), version) == (b"hotshoe.stored_blobs", 1) else ffi.NULL
            )

        self._kept.append(ffi.callback(signature, find))
        self._table.find_extension = self._kept[-1]

    def _keep(self, type_name: str, value: object) -> Any:
        self._kept.append(ffi.new(type_name, value))
        return self._kept[-1]

    def _string(self, value: str) -> Any:
        return self._keep("char[]", os_bytes(value))

    def _spec(self, option: Option) -> dict[str, Any]:
        default = native_options.to_native(option.key, option.default)
        choices = [*map(self._string, option.choices), ffi.NULL]
        return {
            "struct_size": ffi.sizeof("HsOptionSpec"),
            "type": default.type,
            "flags": lib.HS_OPTION_RUN_TIME_ONLY if option.run_time_only else 0,
            "default_number": default.number,
            "minimum": option.limits[0],
            "maximum": option.limits[1],
            "key": self._string(option.key),
            "help": self._string(option.help),
            "default_text": self._keep("char[]", ffi.string(default.text)),
            "choices": self._keep("char *[]", choices) if option.choices else ffi.NULL,
        }

    def _guarded(self, signature: Any, function: Callable[..., int | None]) -> Any:
        """Makes a callback that turns exceptions into statuses, since none may cross the ABI."""

        def call(_context: object, *arguments: Any) -> int:
            try:
                return function(*arguments) or 0
            except _HostError as failure:
                return int(failure.args[0])
            except Exception as error:
                _set_error(arguments[-1], error)
                return next(
                    (s for kind, s in _STATUSES.items() if isinstance(error, kind)),
                    int(lib.HS_INTERNAL),
                )

        return ffi.callback(signature, call, error=lib.HS_INTERNAL, onerror=interruptions.keep)

    def _enter(self, host: Any, error: Any) -> int:
        self._host = host
        _registered.append(self)
        return int(host.register_backend(self._table, error))

    def _probe(self, options: Any, device: Any, _error: Any) -> None:
        found = self._runtime.probe(native_options.to_mapping(options))
        device.rank, device.flags = found.rank, lib.HS_DEVICE_EMULATED if found.is_emulated else 0
        device.flags |= lib.HS_DEVICE_FLOAT16 if found.is_float16 else 0
        _set_text(device, "description", found.description)
        _set_text(device, "identity", digest(found.identity).hex())

    def _set_option(self, option: Any, _error: Any) -> None:
        self._defaults[text(option.key)] = ffi.new("HsOption *", option[0])

    def _get_option(self, key: Any, option: Any, _error: Any) -> int:
        if text(key) not in self._defaults:
            return int(lib.HS_NOT_FOUND)
        option[0] = self._defaults[text(key)][0]
        return 0

    def _init(self, args: Any, executable: Any, error: Any) -> None:
        step, handle = _Step(self._host, args, error), next(self._handles)
        self._executables[handle] = (self._runtime.init(step), step)
        executable[0] = ffi.cast("HsExecutable *", handle)
        # A vendor's runtime keeps a copy of the weights for each executable.
        args.retained_size = sum(prod(shape) * dtype.itemsize for dtype, shape in step.weights)

    def _execute(self, handle: Any, args: Any, _error: Any) -> None:
        executable, step = self._executables[int(ffi.cast("uintptr_t", handle))]
        inputs = [view(args.inputs[i].data, *kind) for i, kind in enumerate(step.inputs)]
        for array in inputs:
            array.flags.writeable = False
        executable.run(
            inputs, [view(args.outputs[i].data, *kind) for i, kind in enumerate(step.outputs)]
        )

    def _aliased_input(self, _context: object, handle: Any, output: int) -> int:
        executable, _ = self._executables[int(ffi.cast("uintptr_t", handle))]
        return int(getattr(executable, "aliases", {}).get(output, -1))

    def _destroy(self, _context: object, handle: Any) -> None:
        self._executables.pop(int(ffi.cast("uintptr_t", handle)))[0].close()
