"""Takes XNNPACK out of the PyTorch project's executorch wheel, which has the only current build.

Its libraries get new sonames and new symbol names. A process may also hold torch or executorch,
which have their own copies, and neither side may ever bind to the other's.
"""

import hashlib
import os
import platform
import re
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from elftools.elf.elffile import ELFFile

_REQUIREMENT = "executorch==1.6.0"
_SHA256 = {
    "x86_64": "b63361e9d0b4702f4ff9a4e01471595f3913aa40e05160ae164ad7594dccc72f",
    "aarch64": "74ab544352a6c8034fac51f16855c9b07d50c48ea3c2fb9953e49c4991d4a11f",
}
_LIBRARIES = {
    "libexecutorch_backend_xnnpack.so": "libhotshoe_vendor_xnnpack.so",
    "libexecutorch_threadpool.so": "libhotshoe_vendor_threadpool.so",
    "libexecutorch.so": "libhotshoe_vendor_support.so",
}
# xnnpack_api.h puts the same prefix on what it declares.
_PREFIX = "hotshoe_"
# XNNPACK's calls of these functions go to the library built from overrides.c.
_OVERRIDDEN = re.compile(r"pthreadpool_parallelize_\w+|cpuinfo_get_uarch")
_OVERRIDES = "libhotshoe_vendor_overrides.so"
_LOCAL_COPY = "HOTSHOE_XNNPACK_WHEEL"


def _download(machine: str, folder: Path) -> Path:
    # Any Python's wheel would do, since these libraries use none. The hash is that of 3.11's.
    command = [sys.executable, "-m", "pip", "download", _REQUIREMENT, "--dest", str(folder)]
    command += ["--no-deps", "--only-binary=:all:", "--python-version=3.11", "--quiet"]
    if subprocess.run([*command, f"--platform=manylinux_2_28_{machine}"], check=False).returncode:
        sys.exit(f"cannot download {_REQUIREMENT}; offline, set {_LOCAL_COPY} to its cp311 wheel")
    return next(folder.glob("*.whl"))


def _defined_symbols(library: Path) -> set[str]:
    with library.open("rb") as file:
        symbols = ELFFile(file).get_section_by_name(".dynsym").iter_symbols()
        return {symbol.name for symbol in symbols if symbol["st_shndx"] != "SHN_UNDEF"}


def _make_private(libraries: list[Path], scratch: Path) -> None:
    names = sorted(set().union(*map(_defined_symbols, libraries)) - {""})
    renames = scratch / "renames"
    needed = [word for pair in _LIBRARIES.items() for word in ("--replace-needed", *pair)]
    for library in libraries:
        is_xnnpack = "xnnpack" in library.name
        new_names = {name: _PREFIX + name for name in names}
        if is_xnnpack:
            new_names |= {n: f"{_PREFIX}override_{n}" for n in names if _OVERRIDDEN.fullmatch(n)}
        renames.write_text("".join(f"{old} {new}\n" for old, new in new_names.items()))
        edits = (
            ["--rename-dynamic-symbols", str(renames)],
            ["--set-soname", library.name],
            needed,
            *([["--add-needed", _OVERRIDES]] if is_xnnpack else []),
            ["--set-rpath", "$ORIGIN"],
        )
        for edit in edits:
            subprocess.run(["patchelf", *edit, str(library)], check=True)


def main(destination: Path, machine: str) -> None:
    if platform.system() != "Linux" or machine not in _SHA256:
        sys.exit(f"it needs Linux on x86-64 or aarch64, not {platform.system()} on {machine}")
    with tempfile.TemporaryDirectory() as scratch:
        wheel = Path(os.environ.get(_LOCAL_COPY) or _download(machine, Path(scratch)))
        if hashlib.sha256(wheel.read_bytes()).hexdigest() != _SHA256[machine]:
            sys.exit(
                f"{wheel} is not the cp311 {machine} wheel of {_REQUIREMENT}: its hash differs"
            )
        destination.mkdir(parents=True, exist_ok=True)
        with zipfile.ZipFile(wheel) as archive:
            for theirs, ours in _LIBRARIES.items():
                (destination / ours).write_bytes(archive.read(f"executorch/lib/{theirs}"))
            licence = next(name for name in archive.namelist() if name.endswith("licenses/LICENSE"))
            (destination / "LICENSE.executorch").write_bytes(archive.read(licence))
        _make_private([destination / name for name in _LIBRARIES.values()], Path(scratch))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
