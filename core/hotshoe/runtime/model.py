"""What the methods of one loaded model share."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress

from hotshoe.errors import ModelError
from hotshoe.runtime.lanes import Lanes
from hotshoe.runtime.planner import Planner
from hotshoe.runtime.source import MethodSource, ModelSource
from hotshoe.runtime.state import States
from hotshoe.signature import FORWARD, ValuesNeededError, static_shape


class LoadedModel:
    def __init__(
        self,
        source: ModelSource,
        new_planner: Callable[[MethodSource], Planner],
        new_lanes: Callable[[], Lanes],
    ) -> None:
        self.source, self._new_planner, self._new_lanes = source, new_planner, new_lanes
        self.states = States(source.initial_value)
        self._opened: dict[str, tuple[Planner, Lanes]] = {}

    @property
    def main_method(self) -> str | None:
        """What calling the module runs: "forward", or else the only method that is not constant."""
        signatures = self.source.signatures
        running = [name for name, signature in signatures.items() if signature.values is None]
        return FORWARD if FORWARD in signatures else running[0] if len(running) == 1 else None

    def listed_methods(self) -> str:
        return ", ".join(map(repr, self.source.signatures))

    def open(self, name: str) -> tuple[Planner, Lanes]:
        """A method whose shapes are fixed gets its plan at once."""
        if not isinstance(name, str) or name not in self.source.signatures:
            raise ModelError(f"the model has no method {name!r}; it has {self.listed_methods()}")
        if name not in self._opened:
            method = MethodSource(self.source, name)
            planner, lanes = self._new_planner(method), self._new_lanes()
            shapes = [shape for spec in method.inputs if (shape := static_shape(spec)) is not None]
            if len(shapes) == len(method.inputs) and method.signature.values is None:
                lane = lanes.take()
                with suppress(ValuesNeededError):
                    planner.prepare(lane, tuple(shapes), None)
                lanes.give_back(lane)
            self._opened.setdefault(name, (planner, lanes))
        return self._opened[name]
