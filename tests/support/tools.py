"""Finds system programs that only some tests need."""

import glob
import os
import shutil

import pytest


def missing(what):
    """Skips the test, or fails it in CI, which installs everything."""
    (pytest.fail if os.environ.get("HOTSHOE_TEST_EVERYTHING") else pytest.skip)(f"needs {what}")


def tool(name, package):
    """Debian keeps some of LLVM's programs off PATH, but for names with a version."""
    folders = [*os.get_exec_path(), *sorted(glob.glob("/usr/lib/llvm-*/bin"), reverse=True)]
    found = shutil.which(name, path=os.pathsep.join(folders))
    return found or missing(f"{name}: apt-get install {package}")
