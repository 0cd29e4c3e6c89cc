"""Runs a compiler. No shell is involved, so an argument is never split or expanded."""

from __future__ import annotations

from typing import NamedTuple

from hotshoe.errors import BackendError
from hotshoe.toolchain.workspace import Workspace

_MAX_CHARACTERS_SHOWN = 8000


class BuildError(BackendError):
    """A compiler or a linker failed. The message has its command and what it said."""


class Command(NamedTuple):
    arguments: tuple[str, ...]
    quotes_for_windows: bool = False

    def __str__(self) -> str:
        """Quotes it so that it can be pasted into a terminal."""
        import shlex
        import subprocess

        return (subprocess.list2cmdline if self.quotes_for_windows else shlex.join)(self.arguments)


def run(command: Command, workspace: Workspace, seconds: float) -> tuple[int, str]:
    """Gives the exit status and all that the command printed."""
    import subprocess

    try:
        process = workspace.start(command.arguments)
    except OSError as error:
        raise BuildError(f"cannot run {command}: {error.strerror}") from None
    with process:
        try:
            output = process.communicate(timeout=seconds)[0]
        except subprocess.TimeoutExpired:
            workspace.close()
            raise BuildError(f"this did not end within {seconds} s: {command}") from None
        except BaseException:
            workspace.close()
            raise
    said = output.decode(errors="replace").strip()
    if len(said) > _MAX_CHARACTERS_SHOWN:
        said = f"{said[:_MAX_CHARACTERS_SHOWN]}\n[and {len(said) - _MAX_CHARACTERS_SHOWN} more]"
    return process.returncode, said
