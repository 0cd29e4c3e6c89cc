"""Keeps a command from writing over a file that it reads."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from hotshoe.errors import OptionError
from hotshoe.runtime.plan_source import PlanSource


def check_output(output: Path | None, model: PlanSource, inputs: Iterable[str]) -> None:
    """Compares inodes, so it sees through symbolic and hard links. An input "-" is stdin."""
    if output is None or not os.path.isfile(output):
        return
    paths = [file.path for file in model.file.files]
    roles = {"the model": paths[:1], "the model's weights": paths[1:], "the input": inputs}
    for role, sources in roles.items():
        for source in sources:
            with suppress(OSError, ValueError):  # An input may be JSON in place of a path.
                status = os.stat(sys.stdin.fileno() if source == "-" else source)
                if os.path.samestat(status, output.stat()):
                    raise OptionError(
                        f"the output would replace {role} {source!r}", hint="name another file"
                    )
