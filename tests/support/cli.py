"""Runs the `hotshoe` command in this process."""

import io
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple

from hotshoe.cli import execute


class Printed(NamedTuple):
    stdout: str
    stderr: str


def hotshoe(line, status=0):
    with redirect_stdout(io.StringIO()) as stdout, redirect_stderr(io.StringIO()) as stderr:
        given = execute(line.split())
    assert given == status, stderr.getvalue()
    return Printed(stdout.getvalue(), stderr.getvalue())
