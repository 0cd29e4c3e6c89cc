"""Random graphs against ONNX Runtime: the passes, the partitioner and the arena all at once."""

import pytest

import hotshoe
from support.models import assert_close, floats, oracle
from support.random_models import RandomImageModel


@pytest.mark.parametrize("group", range(4))
def test_random_graphs(backend, group):
    for seed in range(group * 50, (group + 1) * 50):
        model = RandomImageModel(seed).model
        module = hotshoe.load(model, [backend])
        for shape in ((1, 4, 6, 6), (2, 4, 9, 4), (3, 4, 1, 5)):
            feed = {"x": floats(*shape, seed=seed)}
            try:
                assert_close(module(feed), oracle(model, feed))
            except Exception as error:
                error.add_note(f"with seed {seed} and shape {shape}")
                raise
