"""Inputs that may not suit the model. A module that has served others must still refuse them."""

from random import Random

import numpy as np

import hotshoe


def _feeds(case):
    """Takes one input from another call, and makes all dynamic axes of one size 0, 1 or 2 long."""
    random = Random(len(case.nodes))
    first, second = random.sample(case.feeds, 2)
    if not (names := [name for name in first if first[name].shape != second[name].shape]):
        return
    name = random.choice(names)
    yield first | {name: second[name]}
    old, new = random.choice(first[name].shape), random.choice([0, 1, 2])

    def cut(name, x):
        axes = zip(x.shape, second[name].shape, strict=True)
        return np.array(x[tuple(slice(new if a == old != b else None) for a, b in axes)])

    yield {name: cut(name, x) for name, x in first.items()}


def _outcome(call):
    try:
        return [result.shape for result in call()]
    except (hotshoe.InputError, hotshoe.ModelError, hotshoe.UnsupportedError) as error:
        return str(error)


def difference(case, model, calls):
    """Compares the module with one whose shapes are fixed, and tells where they differ."""
    if len(case.feeds) < 2:
        return None
    module = hotshoe.load(model, threads=1)
    for feed in case.feeds:
        module(feed)
    for feed in _feeds(case):
        fixed = case._replace(feeds=[feed], is_dynamic=False).model(calls)
        found = _outcome(lambda feed=feed: module(feed))
        wanted = _outcome(
            lambda feed=feed, fixed=fixed: hotshoe.load(fixed, "portable", threads=1)(feed)
        )
        if found != wanted and not (isinstance(found, str) and isinstance(wanted, str)):
            shapes = {name: x.shape for name, x in feed.items()}
            return f"{shapes} gives {found}, but with fixed shapes {wanted}"
    module(case.feeds[0])
    return None
