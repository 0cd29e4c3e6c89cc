"""Hotshoe beside ONNX Runtime on streams in which every call has a shape never seen before.

`run.py --only streams` measures them. Run alone, this checks the results on any backends.
"""

from __future__ import annotations

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any

import numpy as np

import hotshoe
from measuring import PAUSE_SECONDS, checked_error, print_table, take_turns
from models import MODELS, Feed, tokens
from runtimes import ORACLE, onnxruntime_session
from serving import in_child
from stream_calls import STREAMS, Stream
from synthetic import LSTM_WIDTH, lstm, top_k

_Model = Callable[[Feed], Sequence[Any]]


class _Player:
    """Plays a stream on one runtime, and keeps each call's time and results."""

    def __init__(self, stream: Stream, load: Callable[[], tuple[_Model, list[str]]]) -> None:
        start = time.perf_counter()
        self._model, self._names = load()
        self.load_seconds = time.perf_counter() - start
        self.seconds: list[float] = []
        self.results: list[Sequence[Any]] = []
        self._calls = stream.calls(self._run)

    def _run(self, feed: Feed) -> Feed:
        start = time.perf_counter()
        outputs = self._model(feed)
        self.seconds.append(time.perf_counter() - start)
        return dict(zip(self._names, outputs, strict=True))

    def play(self, count: int) -> bool:
        """Makes the next calls, and tells whether the stream had so many left."""
        time.sleep(PAUSE_SECONDS)
        results = [*islice(self._calls, count)]
        self.results += results
        return len(results) == count


def _peer(model: Path | bytes, threads: int, **options: Any) -> tuple[_Model, list[str]]:
    session = onnxruntime_session(model, threads, **options)
    return partial(session.run, None), [output.name for output in session.get_outputs()]


def _ours(model: Path | bytes, threads: int, backend: Any = None) -> tuple[_Model, list[str]]:
    module = hotshoe.load(model, backend, threads=threads)
    return module, [output.name for output in module.outputs]


def _worst_error(name: str, ours: _Player, peer: _Player) -> float:
    pairs = enumerate(zip(ours.results, peer.results, strict=True))
    return max(STREAMS[name].check(f"{name}, call {i}", *pair) for i, pair in pairs)


def _race(name: str, threads: int) -> tuple[_Player, _Player]:
    """Gives the faster of two ONNX Runtime sessions, and Hotshoe. They take turns at the stream."""
    stream = STREAMS[name]
    path = stream.model()
    # A memory pattern is planned for each shape, which may or may not pay when none comes again.
    peers = [
        _Player(stream, partial(_peer, path, threads, enable_mem_pattern=is_on))
        for is_on in (True, False)
    ]
    ours = _Player(stream, partial(_ours, path, threads))
    for count in chain([stream.first_calls], repeat(stream.turn)):
        if False in [player.play(count) for player in (*peers, ours)]:
            break
    # Checking ahead of the race would show Hotshoe the shapes.
    _worst_error(name, ours, peers[0])
    return min(peers, key=lambda peer: sum(peer.seconds[stream.first_calls :])), ours


def _models(names: Iterable[str], threads: int) -> None:
    rows, ratios, decoding = [], [], []
    for name in names:
        players, first = _race(name, threads), STREAMS[name].first_calls
        peer, ours = (statistics.mean(player.seconds[first:]) for player in players)
        starts = [player.load_seconds + sum(player.seconds[:first]) for player in players]
        ratios.append(peer / ours)
        times = [f"{peer * 1e3:.2f}", f"{ours * 1e3:.2f}", f"{peer / ours:.2f}"]
        count = len(players[0].seconds) - first
        rows.append([name, str(count), *times, *(f"{seconds:.2f}" for seconds in starts)])
        if first > 1:
            decoding.append([name, f"{1 / peer:.1f}", f"{1 / ours:.1f}", f"{peer / ours:.2f}"])
    rows.append(["Geometric mean", "", "", "", f"{statistics.geometric_mean(ratios):.2f}", "", ""])
    headings = [ORACLE, "hotshoe", "Speed-up"]
    starting = [f"Cold start in s, {runtime}" for runtime in headings[:2]]
    print_table(
        "Mean ms of a call with a new shape", ["Model", "Calls", *headings, *starting], rows
    )
    if decoding:
        title = "Tokens a second in a first conversation, with the past handed back"
        print_table(title, ["Model", *headings], decoding)


def _new_lengths(threads: int) -> None:
    path, feeds = MODELS["minilm"].onnx(), [tokens(1, length) for length in range(4, 65)]
    rows, expected = [], None
    for name, load in (ORACLE, _peer), ("hotshoe", _ours):
        model, extras, results = load(path, threads)[0], [], []
        time.sleep(PAUSE_SECONDS)
        for feed in feeds:
            first, *later = (_timed(model, feed) for _ in range(6))
            extras.append(first[0] - statistics.median(seconds for seconds, _ in later))
            results.append(first[1][0])
        expected = np.concatenate(results) if expected is None else expected
        checked_error(f"minilm on {name}", np.concatenate(results), expected)
        rows.append([name, f"{statistics.median(extras) * 1e3:.3f}"])
    print_table("What a new length adds to a call of MiniLM", ["Runtime", "Median ms"], rows)


def _timed(model: _Model, feed: Feed) -> tuple[float, Any]:
    start = time.perf_counter()
    result = model(feed)[0]
    return time.perf_counter() - start, result


def _many_shapes(threads: int) -> None:
    with tempfile.TemporaryDirectory() as cache:
        peer, ours = (
            in_child("shapes", runtime, MODELS["minilm"].onnx(), threads, {}, cache)
            for runtime in (ORACLE, "auto")
        )
    checked_error("minilm in 1,000 shapes", np.array(ours["sample"]), np.array(peer["sample"]))
    columns = ours["counts"], peer["resident"], ours["resident"], ours["cached"]
    rows = [[f"{figure:,.0f}" for figure in row] for row in zip(*columns, strict=True)]
    headings = ["Shapes", f"MiB resident, {ORACLE}", "MiB resident, hotshoe", "KiB in the cache"]
    print_table("MiniLM over 1,000 different shapes", headings, rows)


def _one_operator(name: str, model: bytes, feed: Feed, threads: int, rounds: int) -> list[str]:
    calls, loads, results = {}, [], []
    for runtime, load in (ORACLE, _peer), ("hotshoe", _ours):
        start = time.perf_counter()
        calls[runtime] = partial(load(model, threads)[0], feed)
        results.append(calls[runtime]()[0])
        loads.append(time.perf_counter() - start)
    checked_error(name, results[1], results[0])
    runs = [*take_turns(calls, rounds, 0.1).values()]
    loads = [seconds - run for seconds, run in zip(loads, runs, strict=True)]
    return [name, *(f"{seconds * 1e3:.2f}" for seconds in (*runs, *loads))]


def _operators(threads: int, rounds: int) -> None:
    def floats(*shape: int) -> Feed:
        return {"x": np.random.default_rng(0).standard_normal(shape, np.float32)}

    # This pays for imports and for jit's kernels, which the first row would otherwise show.
    _ours(lstm(seed=0), threads)[0](floats(100, 1, LSTM_WIDTH))
    cases = {f"LSTM, {n:,} steps": (lstm(seed=n), floats(n, 1, LSTM_WIDTH)) for n in (1000, 10_000)}
    cases["TopK, 1,000 of 50,000"] = top_k(1000, 50_000), floats(50_000)
    rows = [_one_operator(name, *case, threads, rounds) for name, case in cases.items()]
    headings = [f"{part}, {name}" for part in ("Run", "Load") for name in (ORACLE, "hotshoe")]
    print_table("Ms of a call, and of the load with a first call's extra", ["", *headings], rows)


def run(names: Sequence[str] | None, threads: int, rounds: int) -> None:
    """With `names`, it measures only those streams."""
    if not names:
        _operators(threads, rounds)
    _models(names or STREAMS, threads)
    if not names:
        _new_lengths(threads)
        _many_shapes(threads)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--streams", nargs="+", choices=STREAMS, default=list(STREAMS))
    parser.add_argument("--backends", nargs="+", help="one list, in order of preference")
    parser.add_argument("--calls", type=int, default=4, help="how many of each stream to make")
    parser.add_argument("--threads", type=int, default=1)
    given = parser.parse_args()
    for name in given.streams:
        stream, path = STREAMS[name], STREAMS[name].model()
        peer = _Player(stream, partial(_peer, path, given.threads))
        ours = _Player(stream, partial(_ours, path, given.threads, given.backends))
        for player in peer, ours:
            player.play(given.calls)
        print(f"{name}: the largest error is {_worst_error(name, ours, peer):.0e}", flush=True)


if __name__ == "__main__":
    main()
