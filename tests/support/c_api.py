"""hotshoe/runtime.h through cffi, as an application would call it."""

import os

import numpy as np

from hotshoe.native import ffi, lib, new_sized, text
from hotshoe.plugins.discovery import backends
from hotshoe.plugins.native_options import to_native
from hotshoe.plugins.plugin import load_plugin

_KINDS = "iuf---b"


class CError(Exception):
    def __init__(self, status, message):
        super().__init__(message)
        self.status = status


def call(function, *arguments):
    error = new_sized("HsError")
    if status := function(*arguments, error):
        raise CError(status, text(error.message))


def library_of(name):
    return os.fspath(load_plugin(next(x for x in backends() if x.name == name)).spec.runtime)


def option_set(values):
    options = new_sized("HsOptions")
    options.count, options.capacity = len(values), lib.HS_OPTIONS_CAPACITY
    options.item_stride = ffi.sizeof("HsOption")
    for index, item in enumerate(values.items()):
        options.items[index] = to_native(*item)[0]
    return options


def tensors(arrays):
    """An array of HsTensor, and what it points to."""
    shapes = [ffi.new("int64_t[]", x.shape) for x in arrays]
    fields = [
        (
            ffi.cast("void *", x.ctypes.data),
            lib.HS_DEVICE_CPU,
            0,
            x.ndim,
            _KINDS.index(x.dtype.kind),
            x.itemsize * 8,
            1,
            shape,
        )
        for x, shape in zip(arrays, shapes, strict=True)
    ]
    return ffi.new("HsTensor[]", fields), (shapes, arrays)


class Model:
    def __init__(self, source, backend=None, options=None, **fields):
        names = [ffi.new("char[]", name.encode()) for name in options or ()]
        sets = [*map(option_set, (options or {}).values())]
        pointers = {
            "backend": ffi.NULL if backend is None else ffi.new("char[]", backend.encode()),
            "option_backends": ffi.new("char *[]", names),
            "options": ffi.new("HsOptions *[]", sets),
        }
        sizes = {"struct_size": ffi.sizeof("HsLoadArgs"), "option_count": len(sets)}
        args, handle = ffi.new("HsLoadArgs *", sizes | pointers | fields), ffi.new("HsModel **")
        if isinstance(source, os.PathLike):
            call(lib.hotshoe_load, os.fsencode(source), args, handle)
        else:
            self._bytes = ffi.from_buffer(source)
            call(lib.hotshoe_load_bytes, self._bytes, len(source), args, handle)
        self.handle = ffi.gc(handle[0], lib.hotshoe_close)

    def method(self, name):
        return lib.hotshoe_find_method(self.handle, name.encode())

    def prepare(self, *inputs, method="forward"):
        (given, _kept), placement = tensors(inputs), new_sized("HsPlacement")
        call(lib.hotshoe_prepare, self.handle, self.method(method), given, placement)
        return placement

    def __call__(self, *inputs, method="forward"):
        found, number = self.method(method), self.prepare(*inputs, method=method).case_index
        stated = found.cases[number][found.input_count : found.input_count + found.output_count]
        results = [
            np.empty(ffi.unpack(x.shape, x.rank), f"{_KINDS[x.type_code]}{x.type_bits // 8}")
            for x in stated
        ]
        (given, _kept), (taken, _also_kept) = tensors(inputs), tensors(results)
        call(lib.hotshoe_run, self.handle, found, given, taken)
        return results

    def reset(self):
        call(lib.hotshoe_reset, self.handle)
