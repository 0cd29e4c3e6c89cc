"""Batch inference with Ray Data on a local Ray. It needs `pip install "ray[data]"`."""

import os
from typing import Any

os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")

import ray
from samples import MODEL, load_samples

import hotshoe


class Classifier:
    """Each actor unpickles the module, and maps the same packed weights from the cache."""

    def __init__(self, module: hotshoe.Module) -> None:
        self.module = module

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        probabilities = self.module(batch["pixels"])["probabilities"]
        return {"label": batch["label"], "guess": probabilities.argmax(axis=1)}


def main() -> None:
    images, labels = load_samples()
    # Ray gives each actor one CPU, so one thread each. The pickle holds the model's path; on a
    # cluster whose machines lack that file, load MODEL.read_bytes() instead.
    module = hotshoe.load(MODEL, threads=1)

    ray.init(address="local", num_cpus=3, include_dashboard=False, _node_ip_address="127.0.0.1")
    try:
        rows = [
            {"pixels": image, "label": label} for image, label in zip(images, labels, strict=True)
        ]
        results = (
            ray.data.from_items(rows, override_num_blocks=4)
            .map_batches(
                Classifier,
                fn_constructor_args=(module,),
                batch_size=32,
                compute=ray.data.ActorPoolStrategy(size=2),
                num_cpus=1,
            )
            .take_all()
        )
    finally:
        ray.shutdown()
    correct = sum(row["guess"] == row["label"] for row in results)
    print(f"{correct} of {len(results)} unseen digits read correctly.")


if __name__ == "__main__":
    main()
