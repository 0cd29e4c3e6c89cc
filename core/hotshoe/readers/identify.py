"""Tells the files that people mistake for a model, so that the error can say what they are."""

import re

from hotshoe.errors import ModelError

_EXPORT = "export the model to ONNX or ExecuTorch"
_GIVE = "give the .onnx or .pte file"
_AGAIN = "download or export it again"
_START = rb"(\xef\xbb\xbf)?\s*"
# A ZIP archive starts with the name of its first member.
_MEMBER = rb"PK\x03\x04.{26}[^\0]{0,200}?"
_OTHER_FORMATS = (
    (rb"\Z", f"empty; {_AGAIN}"),
    (rb"\0+\Z", f"blank at its start, like a download that never began; {_AGAIN}"),
    (rb"version https://git-lfs", "a Git LFS pointer; fetch the model with `git lfs pull`"),
    (rb"(?i)" + _START + rb"<(!doctype|html|head|!--)", "an HTML page; download the model itself"),
    (_MEMBER + rb"/(data\.pkl|code/)", f"a PyTorch checkpoint or TorchScript file; {_EXPORT}"),
    (_MEMBER + rb"/(archive_format|data/weights/)", f"a PyTorch .pt2 archive; {_EXPORT}"),
    (_MEMBER + rb"\.npy|\x93NUMPY", f"a NumPy file, which holds arrays but no graph; {_GIVE}"),
    (rb"PK\x03\x04", f"a ZIP archive or a PyTorch checkpoint; unpack it, or {_EXPORT}"),
    (rb"\x80[\x02-\x05]", f"a pickle or an old PyTorch checkpoint, and is never loaded; {_EXPORT}"),
    (rb"GGUF", f"a GGUF file; {_EXPORT}"),
    (rb"....TFL3", f"a TensorFlow Lite file; {_EXPORT}"),
    (rb"....ORTM", "in ONNX Runtime's own .ort format; give the .onnx file that it was made of"),
    (rb"....FT\d\d", "an ExecuTorch data file, which holds weights alone; load the .pte file"),
    (rb'....\0\0\0\0\{\s*["}]', f"a safetensors file, which holds weights but no graph; {_EXPORT}"),
    (rb"\x89HDF\r\n", f"an HDF5 file, such as Keras writes; {_EXPORT}"),
    (rb"\x1f\x8b|BZh\d|\xfd7zXZ|\(\xb5/\xfd|7z\xbc\xaf", "compressed; unpack it first"),
    (rb".{257}ustar", "a tar archive; unpack it first"),
    (rb"\x89PNG|\xff\xd8\xff", f"an image, not a model; {_GIVE}"),
    (_START + rb'(\{\s*["}]|\[\s*[-"\d\[{])', f"JSON, such as a configuration; {_GIVE}"),
    (_START + rb"<\?xml", f"XML, such as an OpenVINO model or a server's error; {_GIVE}"),
    (_START + rb"[\s -~]+\Z", f"text, not an ONNX file or an ExecuTorch one; {_GIVE}"),
)


def is_executorch_program(data: memoryview) -> bool:
    return bool(re.fullmatch(rb"ET\d\d", bytes(data[4:8])))


def refuse_other_formats(data: memoryview) -> None:
    head = bytes(data[:512])
    # ONNX starts with its version. The next field's text could look like another format's mark.
    if re.match(rb"\x08[\x01-\x7f]", head):
        return
    for pattern, description in _OTHER_FORMATS:
        if re.match(pattern, head, re.DOTALL):
            raise ModelError(f"it is {description}")
