"""Replaces a plugin's native half where only Python can reach the vendor's runtime."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from hotshoe.plugins.hooks import Options
from hotshoe.signature import Array, DType


class Option(NamedTuple):
    """Declares an option. Its type is that of its default."""

    key: str
    default: bool | int | str
    help: str
    choices: Sequence[str] = ()
    limits: tuple[int, int] = (0, 0)
    """The range of an int, inclusive. Both 0: any value."""
    run_time_only: bool = False
    """It changes neither blobs nor packed weights, so it stays out of the cache key."""


class Device(NamedTuple):
    description: str
    rank: int
    """A higher one is preferred by "auto". portable has 0, and XNNPACK 100."""
    is_emulated: bool = False
    identity: str = ""
    """Whatever makes cached blobs or packed weights unfit when it changes, such as a version."""
    is_float16: bool = False
    """It computes float32 tensors in float16, so its results are held to that precision."""


class TensorType(NamedTuple):
    dtype: DType
    shape: tuple[int, ...]


class Step(Protocol):
    """One lowered partition. Its methods are for use during `init` alone."""

    blob: bytes
    inputs: list[TensorType]
    outputs: list[TensorType]
    weights: list[TensorType]
    options: Options
    threads: int

    def read_weight(self, index: int) -> Array:
        """Gives a copy of a weight. Call it only while packing, as it may read the model."""

    def packed(self, pack: Callable[[], bytes]) -> memoryview:
        """Gives the result of `pack` for this blob and these weights, cached if possible.

        The view is valid until the executable is closed.
        """


class Executable(Protocol):
    """No two calls on one executable overlap, but they may come from different threads.

    One that can work in place has `aliases` too: a mapping from an output's index to the input
    whose memory it may share, as `aliased_input` in hotshoe/backend.h describes.
    """

    def run(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        """Fills `outputs`. The arrays are the core's memory, and valid during this call alone."""

    def close(self) -> None: ...


class PythonRuntime(Protocol):
    """The core fills the C ABI's table with calls to it, so hotshoe/backend.h's rules hold.

    An exception becomes a status and a message. From `probe` it means "cannot run here".

    One whose blobs may go into bundles has `blob_versions` too: the range of those that it reads,
    the last of which it writes. hotshoe/stored_blobs.h says what that promises.
    """

    @property
    def options(self) -> Sequence[Option]: ...

    def probe(self, options: Options) -> Device:
        """Finds the device. It must be quick, since "auto" calls it at each load."""

    def init(self, step: Step) -> Executable: ...
