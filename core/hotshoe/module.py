"""A loaded model."""

from __future__ import annotations

import operator
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Self

import numpy as np

from hotshoe.cache import Cache
from hotshoe.cache.upkeep import note_other_cache
from hotshoe.errors import BackendError, HotshoeError, ModelError, OptionError
from hotshoe.forking import fork_waits
from hotshoe.native import ffi, lib
from hotshoe.outputs import Outputs
from hotshoe.plugins.selection import BackendChoice, OptionsByBackend, select
from hotshoe.report import Declined, PartitionSummary, Report
from hotshoe.runtime import inputs
from hotshoe.runtime.cpus import usable_cpus
from hotshoe.runtime.lanes import Instance, Lane, Lanes
from hotshoe.runtime.planner import Planner
from hotshoe.runtime.source import ModelSource, Source
from hotshoe.signature import Array, TensorSpec, ValuesNeededError, static_shape

_MOST_THREADS = 1024

# Looked up once, since a call of a small model is mostly this file's own work.
_ndarray, _empty, _from_buffer, _run = np.ndarray, np.empty, ffi.from_buffer, lib.hs_plan_run


class Module:
    """Call it with the model's inputs, from any number of threads."""

    inputs: Sequence[TensorSpec]
    outputs: Sequence[TensorSpec]

    def __init__(self, planner: Planner, lanes: Lanes, settings: dict[str, Any]) -> None:
        """Use `load`."""
        self.inputs, self.outputs = planner.source.inputs, planner.source.outputs
        self._dtypes = [spec.dtype for spec in self.inputs]
        self._input_names = dict.fromkeys(spec.name for spec in self.inputs).keys()
        self._output_names = tuple(spec.name for spec in self.outputs)
        self._open: tuple[Planner, Lanes] | None = (planner, lanes)
        self._settings = settings

    @classmethod
    def load(
        cls,
        source: Source,
        backend: BackendChoice | None = None,
        *,
        options: OptionsByBackend | None = None,
        threads: int | None = None,
        strict: bool = False,
        cache_dir: str | os.PathLike[str] | None = None,
    ) -> Self:
        """Loads a model from a path or from bytes.

        backend: a name; a list of names in order of preference; or "auto", which is the default
            unless HOTSHOE_BACKEND is set. What they decline runs on "portable".
        options: for each backend's name, its options.
        threads: how many threads one call may use. By default, the CPUs that the process has.
        strict: raise rather than run anything outside the named backends.
        cache_dir: where plans and weights are cached, in place of HOTSHOE_CACHE_DIR.
        """
        cpus = usable_cpus()
        lanes = Lanes(cpus if threads is None else _checked_threads(threads), cpus)
        with fork_waits():
            cache = Cache(cache_dir)
            selection = select(backend, options, cache)
            used = Cache(selection.cache_dir) if selection.cache_dir else cache
            planner = Planner(ModelSource(source, used), selection, used, strict=strict)
            note_other_cache(cache, used)
        settings = {
            "backend": selection.choice,
            "options": {name: dict(own) for name, own in (options or {}).items()}
            | {each.name: dict(each.options) for each in selection.backends},
            "threads": threads,
            "strict": strict,
            "cache_dir": cache_dir and os.path.dirname(cache.folder),
        }
        module = cls(planner, lanes, settings)
        shapes = tuple(shape for spec in module.inputs if (shape := static_shape(spec)) is not None)
        if len(shapes) == len(module.inputs):
            lane = lanes.take()
            with suppress(ValuesNeededError):
                planner.prepare(lane, shapes, None)
            lanes.give_back(lane)
        return module

    def __call__(self, /, *given: Any, **named: Any) -> Outputs:
        planner, lanes = self._open or self._refuse_closed()
        arrays: Sequence[Array] = given
        if len(given) == 1 and type(first := given[0]) is dict and not named:
            given, named = (), first
        if not given and named.keys() == self._input_names:
            arrays = [named[name] for name in self._input_names]
        elif named or len(given) != len(self._dtypes):
            arrays = inputs.in_order(self.inputs, given, named)
        shapes, buffers = [], []
        for array, dtype in zip(arrays, self._dtypes):  # noqa: B905
            if type(array) is not _ndarray or array.dtype != dtype or not array.flags.c_contiguous:
                return self(*self._conformed(given, named))
            shapes.append(array.shape)
            buffers.append(_from_buffer(array))

        try:
            lane = lanes.idle.pop()
        except IndexError:
            lane = lanes.take()
        try:
            instance = self._instance(planner, lane, tuple(shapes), arrays)
            results = []
            for shape, dtype in instance.outputs:
                result = _empty(shape, dtype)
                results.append(result)
                buffers.append(_from_buffer(result))
            if status := _run(instance.handle, buffers, lane.failure):
                raise lane.error(status, instance.plan)
        except MemoryError as error:
            raise BackendError(
                f"there is not enough memory for inputs of shapes {shapes}"
            ) from error
        finally:
            lanes.give_back(lane)
        return Outputs(self._output_names, results)

    def _conformed(self, given: Sequence[Any], named: dict[str, Any]) -> list[Array]:
        return list(map(inputs.conform, self.inputs, inputs.in_order(self.inputs, given, named)))

    def _instance(
        self,
        planner: Planner,
        lane: Lane,
        shapes: tuple[tuple[int, ...], ...],
        arrays: Sequence[Array],
    ) -> Instance:
        key = planner.key(shapes, arrays) if planner.decisive else shapes
        instance = lane.instances.get(key)
        if instance is None:
            inputs.check_shapes(self.inputs, shapes)
            return planner.prepare(lane, shapes, arrays)
        lane.instances.move_to_end(key)
        return instance

    def explain(self, /, *given: Any, **named: Any) -> Report:
        """Prepares the plan for such inputs, and says what runs where and why.

        A model whose shapes are all fixed needs no inputs here.
        """
        planner, lanes = self._open or self._refuse_closed()
        fixed = [(static_shape(spec), spec.dtype) for spec in self.inputs]
        if not given and not named and not planner.decisive:
            given = tuple(np.zeros(shape, dtype) for shape, dtype in fixed if shape is not None)
            given = given if len(given) == len(fixed) else ()
        arrays = self._conformed(given, named)
        lane = lanes.take()
        try:
            instance = self._instance(planner, lane, tuple(x.shape for x in arrays), arrays)
        finally:
            lanes.give_back(lane)
        summary, selection = instance.plan.summary(), planner.selection
        return Report(
            [
                PartitionSummary(name, tuple(nodes), flops)
                for name, nodes, flops in summary.partitions
            ],
            [Declined(*declined) for declined in summary.declined],
            list(selection.skipped),
            dict(selection.ignored_options),
            {backend.name: backend.device for backend in selection.backends},
            from_cache=instance.plan.constants is None and not instance.weights.has_stored,
        )

    def method(self, name: str) -> Module:
        """An ONNX model has the one method "forward", which is the module itself."""
        if name != "forward":
            raise ModelError(f"the model has no method {name!r}; it has 'forward'")
        return self

    def close(self) -> None:
        """Frees the module's memory, once the calls that are under way have ended."""
        self._open = None

    def _refuse_closed(self) -> tuple[Planner, Lanes]:
        raise HotshoeError("the module is closed; load the model again")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Callable[..., Module], tuple[Any, ...]]:
        """A pickle holds how the module was loaded: the model's path, or its bytes."""
        source = (self._open or self._refuse_closed())[0].source
        return _load_again, (source.origin, source.digest, self._settings)

    def __repr__(self) -> str:
        taken, given = (", ".join(map(str, specs)) for specs in (self.inputs, self.outputs))
        return f"<hotshoe.Module ({taken}) -> ({given})>"


def _checked_threads(threads: Any) -> int:
    with suppress(TypeError):
        if not isinstance(threads, bool) and 1 <= operator.index(threads) <= _MOST_THREADS:
            return operator.index(threads)
    raise OptionError(f"threads must be None or an int from 1 to {_MOST_THREADS}, not {threads!r}")


def _load_again(source: Source, expected: bytes, settings: dict[str, Any]) -> Module:
    module = Module.load(source, **settings)
    if module._open and module._open[0].source.digest != expected:
        raise ModelError(f"{source!r} has changed since the module was pickled; load it again")
    return module
