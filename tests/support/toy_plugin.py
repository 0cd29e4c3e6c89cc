"""Installs tests/native/toy_backend.c as a plugin, as pip would."""

import importlib
import itertools
import os
import subprocess
from pathlib import Path

_ROOT = Path(__file__).parents[2]
_numbers = itertools.count()

_HOOKS = """
import os
from hotshoe.plugins import BackendSpec, Program, hookimpl, pack_words

@hookimpl
def hotshoe_backend():
    return BackendSpec(os.path.join(os.path.dirname(__file__), "backend.so"), max_nodes=1)

@hookimpl
def hotshoe_decline(node):
    return None if node.op == "neg" and node.dtype == "float32" else "it only negates"

@hookimpl
def hotshoe_lower(options):
    return Program(pack_words([options["gain"]]))
"""


def compile_c(source, output, *flags):
    command = [os.environ.get("CC", "cc"), "-std=c11", "-Wall", "-Wextra", "-Werror"]
    command += ["-I", _ROOT / "core/native/include", _ROOT / "tests/native" / source]
    subprocess.run([*command, "-o", output, *flags], check=True)


def install(folder, *flags, python=""):
    """Gives its name, which is new each time, as a plugin is never unloaded."""
    name = f"toy{next(_numbers)}"
    package, metadata = folder / f"hotshoe_{name}", folder / f"hotshoe_{name}-2.5.dist-info"
    package.mkdir()
    metadata.mkdir()
    compile_c(
        "toy_backend.c", package / "backend.so", "-shared", "-fPIC", f'-DNAME="{name}"', *flags
    )
    (package / "__init__.py").write_text(_HOOKS + python)
    (metadata / "METADATA").write_text(
        f"Metadata-Version: 2.1\nName: hotshoe-{name}\nVersion: 2.5\n"
    )
    (metadata / "entry_points.txt").write_text(f"[hotshoe.backends]\n{name} = hotshoe_{name}\n")
    importlib.invalidate_caches()
    return name
