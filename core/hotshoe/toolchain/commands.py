"""Runs a compiler. No shell is involved, so an argument is never split or expanded."""

from __future__ import annotations

from typing import NamedTuple

from hotshoe.errors import BackendError

_MOST_CHARACTERS_SHOWN = 8000


class BuildError(BackendError):
    """A compiler or a linker failed. The message has its command and what it said."""


class Command(NamedTuple):
    arguments: tuple[str, ...]
    quotes_for_windows: bool = False

    def __str__(self) -> str:
        """Quoted so that it can be pasted into a terminal."""
        import shlex
        import subprocess

        return (subprocess.list2cmdline if self.quotes_for_windows else shlex.join)(self.arguments)


def run(command: Command, folder: str | None, seconds: float) -> tuple[int, str]:
    """The exit status and all that it printed."""
    import subprocess

    try:
        done = subprocess.run(
            command.arguments,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=seconds,
        )
    except OSError as error:
        raise BuildError(f"cannot run {command}: {error.strerror}") from None
    except subprocess.TimeoutExpired:
        raise BuildError(f"this did not end within {seconds} s: {command}") from None
    said = done.stdout.decode(errors="replace").strip()
    if len(said) > _MOST_CHARACTERS_SHOWN:
        said = f"{said[:_MOST_CHARACTERS_SHOWN]}\n[and {len(said) - _MOST_CHARACTERS_SHOWN} more]"
    return done.returncode, said
