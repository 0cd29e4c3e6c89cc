"""Writes cffi's description of the C headers, so that importing Hotshoe parses no C."""

import re
import sys
from pathlib import Path

import cffi

_NATIVE = Path(__file__).parent
_HEADERS = (
    "include/hotshoe/backend.h",
    "include/hotshoe/runtime.h",
    "runtime/api.h",
    "bundle/bundle.h",
)
_CPLUSPLUS_BLOCK = re.compile(r"#ifdef __cplusplus.*?#endif", re.DOTALL)
_DIRECTIVE_BUT_FOR_INTEGERS = re.compile(r"^#(?!define \w+ \d).*$", re.MULTILINE)


def main(destination: str) -> None:
    builder = cffi.FFI()
    for header in _HEADERS:
        text = (_NATIVE / header).read_text(encoding="utf-8")
        builder.cdef(_DIRECTIVE_BUT_FOR_INTEGERS.sub("", _CPLUSPLUS_BLOCK.sub("", text)))
    builder.set_source("hotshoe.native._ffi", None)
    builder.emit_python_code(destination)


if __name__ == "__main__":
    main(sys.argv[1])
