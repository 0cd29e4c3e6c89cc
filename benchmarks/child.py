"""One measurement in a new process: child.py TASK RUNTIME MODEL THREADS [ARGUMENT].

It prints JSON. The clock starts before anything is imported, NumPy included.
"""

import sys
import time

START = time.perf_counter()

import json  # noqa: E402
from collections.abc import Callable  # noqa: E402
from typing import Any  # noqa: E402

import numpy as np  # noqa: E402

NUMPY_IMPORTED = time.perf_counter()


def _mebibytes(field: str) -> float:
    with open("/proc/self/status", encoding="utf-8") as status:
        return next(int(line.split()[1]) for line in status if line.startswith(field)) / 1024


def _load(runtime: str, path: str, threads: int) -> Callable[[dict[str, Any]], Any]:
    if runtime != "onnxruntime":
        import hotshoe

        return hotshoe.load(path, runtime, threads=threads)
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, settings, providers=["CPUExecutionProvider"])
    return lambda feed: session.run(None, feed)


def _feed(description: str) -> dict[str, Any]:
    """Without numpy.random or numpy.load, whose imports would be on the clock."""
    return {
        name: (np.arange(np.prod(shape)) % 2).astype(dtype).reshape(shape)
        for name, (dtype, shape) in json.loads(description).items()
    }


def first_result(load: Callable[[], Any], description: str) -> dict[str, Any]:
    result = load()(_feed(description))[0]
    end = time.perf_counter()
    return {
        "seconds": end - START,
        "after_numpy": end - NUMPY_IMPORTED,
        "peak": _mebibytes("VmHWM"),
        "sample": result.ravel()[:64].tolist(),
    }


def lengths(load: Callable[[], Any], _: str) -> dict[str, Any]:
    """500 requests of random lengths. The time includes the import and the load."""
    random = np.random.default_rng(0)
    requests = [random.integers(1000, 30000, (1, n)) for n in random.integers(5, 129, 500)]
    start = time.perf_counter()
    run = load()
    times: dict[int, list[float]] = {}
    resident: list[float] = []
    sample = []
    for ids in requests:
        feed = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        before = time.perf_counter()
        sample.append(float(run(feed)[0][0, -1, 0]))
        times.setdefault(ids.size, []).append(time.perf_counter() - before)
        resident = resident or [_mebibytes("VmRSS")]
    return {
        "seconds": time.perf_counter() - start,
        "new_length": float(np.median([t[0] - np.median(t[1:]) for t in times.values() if t[1:]])),
        "growth": _mebibytes("VmRSS") - resident[0],
        "sample": sample,
    }


def _growth(action: Callable[[], object], count: int) -> dict[str, Any]:
    for _ in range(min(count // 10, 1000)):
        action()
    before = _mebibytes("VmRSS")
    for _ in range(count):
        action()
    return {"growth": _mebibytes("VmRSS") - before}


def calls(load: Callable[[], Any], description: str) -> dict[str, Any]:
    run, feed = load(), _feed(description)
    return _growth(lambda: run(feed), 100_000)


def loads(load: Callable[[], Any], description: str) -> dict[str, Any]:
    feed = _feed(description)
    return _growth(lambda: load()(feed), 1000)


def main(task: str, runtime: str, path: str, threads: str, argument: str) -> None:
    tasks = {each.__name__: each for each in (first_result, lengths, calls, loads)}
    print(json.dumps(tasks[task](lambda: _load(runtime, path, int(threads)), argument)))


if __name__ == "__main__":
    main(*sys.argv[1:])
