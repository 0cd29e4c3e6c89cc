"""Checks a pipeline against the order that its passes ask for, and runs it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from hotshoe.errors import HotshoeError
from hotshoe.graph import Graph


class PassOrderError(HotshoeError):
    """A pipeline does not meet the constraints of its passes."""


class Pass(NamedTuple):
    name: str
    run: Callable[[Graph], None]
    """Changes the graph in place, or leaves it alone where it does not apply."""
    followed_by: Sequence[str] = ()
    """Passes that must run after this one: after its last run, if it is repeated."""


class PassManager:
    def __init__(self, passes: Sequence[Pass]) -> None:
        self.passes = tuple(passes)
        problems = list(dict.fromkeys(_unmet(self.passes)))
        if problems:
            raise PassOrderError("the passes are out of order: " + "; ".join(problems))

    def run(self, graph: Graph) -> None:
        for each in self.passes:
            each.run(graph)


def _unmet(passes: Sequence[Pass]) -> Iterator[str]:
    last = {each.name: position for position, each in enumerate(passes)}
    followers: dict[str, list[str]] = {}
    for position, each in enumerate(passes):
        followers.setdefault(each.name, []).extend(each.followed_by)
        for name in each.followed_by:
            if name not in last:
                yield f"{name} must run after {each.name}, but is not in the pipeline"
            elif last[name] <= position:
                yield f"{name} must run after {each.name}"
    for cycle in _cycles(followers):
        yield f"no order can satisfy the cycle {' -> '.join(cycle)}"


def _cycles(followers: Mapping[str, Sequence[str]]) -> Iterator[list[str]]:
    finished: set[str] = set()

    def visit(name: str, path: list[str]) -> Iterator[list[str]]:
        if name in path:
            yield [*path[path.index(name) :], name]
        elif name not in finished:
            for follower in followers.get(name, ()):
                yield from visit(follower, [*path, name])
            finished.add(name)

    for name in followers:
        yield from visit(name, [])
