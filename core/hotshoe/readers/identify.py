"""Tells the files that people mistake for a model, so that the error can say what they are."""

import re

from hotshoe.errors import ModelError

_EXPORT = "export the model to ONNX or ExecuTorch"
_OTHER_FORMATS = (
    (rb"\Z", "empty"),
    (rb"version https://git-lfs", "a Git LFS pointer; fetch the model with `git lfs pull`"),
    (rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html)", "an HTML page; download the model itself"),
    (rb"PK\x03\x04|\x80\x02", f"an archive or a PyTorch checkpoint; {_EXPORT}"),
    (rb"GGUF", f"a GGUF file; {_EXPORT}"),
    (rb"....TFL3", f"a TensorFlow Lite file; {_EXPORT}"),
    (rb"....FT\d\d", "an ExecuTorch data file, which holds weights alone; load the .pte file"),
    (rb'....\0\0\0\0\{"', f"a safetensors file, which holds weights but no graph; {_EXPORT}"),
)


def is_executorch_program(data: memoryview) -> bool:
    return bool(re.fullmatch(rb"ET\d\d", bytes(data[4:8])))


def refuse_other_formats(data: memoryview) -> None:
    head = bytes(data[:256])
    for pattern, description in _OTHER_FORMATS:
        if re.match(pattern, head, re.DOTALL):
            raise ModelError(f"it is {description}")
