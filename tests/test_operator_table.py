"""docs/operators.md is generated, and must not fall behind the code."""

import runpy
import sys
from pathlib import Path


def test_the_page_is_current(monkeypatch):
    root = Path(__file__).parents[1]
    # A plugin's list of operators needs no build, so one that is not installed is read in place.
    monkeypatch.setattr("sys.path", [*sys.path, *map(str, root.glob("plugins/*"))])
    script = runpy.run_path(str(root / "docs/list_operators.py"))
    assert script["PAGE"].read_text() == script["page"](), "run: python docs/list_operators.py"
