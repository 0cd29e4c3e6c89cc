"""Batch inference with Ray Data on a local Ray. It needs `pip install "ray[data]"`."""

from typing import Any

from local_ray import local_ray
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

    rows = [{"pixels": image, "label": label} for image, label in zip(images, labels, strict=True)]
    with local_ray(cpus=3):
        import ray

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
    correct = sum(row["guess"] == row["label"] for row in results)
    print(f"{correct} of {len(results)} unseen digits read correctly.")


if __name__ == "__main__":
    main()
