"""The frozen ABIs in tests/abi/VERSION. Run as a module, it freezes the present one."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from support.abi_facts import COMPILERS, breaks, facts_of

INCLUDE = Path(__file__).parents[2] / "core/native/include"
_FOLDER = Path(__file__).parents[1] / "abi"
BASELINES = {path.parent.name: path.parent for path in sorted(_FOLDER.glob("*/symbols.json"))}


def compiler_for(target):
    """Skips the test without it, except in CI."""
    compiler = COMPILERS[target]
    if not shutil.which(compiler) and not os.environ.get("HOTSHOE_TEST_EVERYTHING"):
        package = compiler.removesuffix("-gcc").replace("_", "-")
        pytest.skip(f"needs {compiler}: run apt-get install gcc-{package}")
    return compiler


def recorded(version, name):
    return json.loads((BASELINES[version] / f"{name}.json").read_text())


def freeze():
    tables = {target: facts_of(INCLUDE, target) for target in COMPILERS}
    for version in BASELINES:
        for target, facts in tables.items():
            if found := breaks(recorded(version, target), facts):
                sys.exit("\n  ".join([f"This breaks ABI {version} on {target}:", *found]))
    facts = tables["x86_64"]
    tables["symbols"] = {
        "libhotshoe": [key.split()[1] for key in facts if key.startswith("extern ")],
        "plugin": ["hotshoe_plugin_entry"],
    }
    folder = _FOLDER / f"{facts['macro HS_ABI_MAJOR']}.{facts['macro HS_ABI_MINOR']}"
    shutil.copytree(INCLUDE, folder / "include", dirs_exist_ok=True)
    for name, table in tables.items():
        (folder / f"{name}.json").write_text(json.dumps(table, indent=1) + "\n")
    print(f"Froze {folder}")


if __name__ == "__main__":
    freeze()
