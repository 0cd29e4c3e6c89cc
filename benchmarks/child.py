"""One measurement in a new process: child.py TASK RUNTIME MODEL THREADS [ARGUMENT].

It prints JSON. The clock starts before anything is imported, NumPy included.
"""

import sys
import time

START = time.perf_counter()

import json  # noqa: E402
import os  # noqa: E402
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


def shapes(load: Callable[[], Any], _: str) -> dict[str, Any]:
    """The 1,000 smallest batches of tokens, in a random order."""
    pairs = sorted(np.ndindex(200, 200), key=lambda pair: (pair[0] + 1) * (pair[1] + 1))[:1000]
    run, random = load(), np.random.default_rng(0)
    figures: dict[str, Any] = {"sample": [], "counts": [], "resident": [], "cached": []}
    for count, shape in enumerate(random.permutation(pairs) + 1, 1):
        ids = random.integers(1000, 30000, shape)
        feed = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        figures["sample"].append(float(run(feed)[0][-1, -1, 0]))
        if count in (10, 100, 250, 500, 1000):
            folders = os.walk(os.environ["HOTSHOE_CACHE_DIR"])
            files = [os.path.join(folder, name) for folder, _, names in folders for name in names]
            figures["counts"].append(count)
            figures["resident"].append(_mebibytes("VmRSS"))
            figures["cached"].append(sum(map(os.path.getsize, files)) / 1024)
    return figures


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
    tasks = {each.__name__: each for each in (first_result, shapes, calls, loads)}
    print(json.dumps(tasks[task](lambda: _load(runtime, path, int(threads)), argument)))


if __name__ == "__main__":
    main(*sys.argv[1:])
