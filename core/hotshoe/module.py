"""A loaded model."""

from __future__ import annotations

import operator
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from typing import Any, NamedTuple, Self
from weakref import WeakSet

import numpy as np

from hotshoe.bundles import narrow, open_source
from hotshoe.cache import Cache
from hotshoe.cache.upkeep import note_other_cache
from hotshoe.comparing import planner_maker
from hotshoe.errors import BackendError, HotshoeError, ModelError, OptionError
from hotshoe.forking import fork_waits
from hotshoe.native import ffi, lib
from hotshoe.outputs import Outputs
from hotshoe.plugins.selection import BackendChoice, OptionsByBackend, select
from hotshoe.report import Declined, PartitionSummary, Report
from hotshoe.runtime import inputs
from hotshoe.runtime.cpus import usable_cpus
from hotshoe.runtime.lanes import Instance, Lane, Lanes
from hotshoe.runtime.model import LoadedModel
from hotshoe.runtime.planner import Planner
from hotshoe.runtime.source import Source, hub_address
from hotshoe.runtime.state import States
from hotshoe.signature import Array, Signature, TensorSpec, static_shape

_MOST_THREADS = 1024

# Looked up once, since a call of a small model is mostly this file's own work.
_ndarray, _empty, _from_buffer, _run = np.ndarray, np.empty, ffi.from_buffer, lib.hs_plan_run


class _Family(NamedTuple):
    """The modules for the methods of one model, and how it was loaded."""

    modules: WeakSet[Module]
    settings: dict[str, Any]
    address: str | None


class Module:
    """Call it with the model's inputs, from any number of threads."""

    inputs: Sequence[TensorSpec]
    outputs: Sequence[TensorSpec]
    methods: Sequence[str]
    """The names that `method` takes."""

    def __init__(self, model: LoadedModel, name: str | None, family: _Family) -> None:
        """Use `load`."""
        self._open = model.open(name) if name is not None else None
        self._model: LoadedModel | None = model
        self._name, self._family = name, family
        signature = model.source.signatures[name] if name is not None else Signature((), ())
        self.inputs, self.outputs, self._states, self._values, _ = signature
        self.methods = tuple(model.source.signatures)
        self._is_plain = not self._states and self._values is None
        self._dtypes = [spec.dtype for spec in self.inputs]
        self._input_names = dict.fromkeys(spec.name for spec in self.inputs).keys()
        self._output_names = tuple(spec.name for spec in self.outputs)
        family.modules.add(self)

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
        """Loads a model, or a bundle, from a path, from bytes or from hf://OWNER/REPO/FILE.

        backend: a name; a list of names in order of preference; "fastest", which measures them;
            or "auto", the default unless HOTSHOE_BACKEND is set. What they decline runs on
            "portable".
        options: for each backend's name, its options.
        threads: how many threads one call may use. By default, the CPUs that the process has.
        strict: raise rather than run anything outside the named backends.
        cache_dir: where plans and weights are cached, in place of HOTSHOE_CACHE_DIR.
        """
        cpus = usable_cpus()
        count = cpus if threads is None else _checked_threads(threads)
        with fork_waits():
            cache = Cache(cache_dir)
            selection = select(backend, options, cache)
            used = Cache(selection.cache_dir) if selection.cache_dir else cache
            if address := hub_address(source):
                from hotshoe.runtime.hub import fetch

                source, address = fetch(address, used)
            opened = open_source(source, used)
            selection = narrow(selection, opened, options)
            new_planner = planner_maker(selection, used, options, count, strict)
            model = LoadedModel(opened, new_planner, partial(Lanes, count, cpus))
            note_other_cache(cache, used)
        settings = {
            "backend": selection.choice,
            "options": {name: dict(own) for name, own in (options or {}).items()}
            | {each.name: dict(each.options) for each in selection.backends},
            "threads": threads,
            "strict": strict,
            "cache_dir": cache_dir and os.path.dirname(cache.folder),
        }
        return cls(model, model.main_method, _Family(WeakSet(), settings, address))

    def __call__(self, /, *given: Any, **named: Any) -> Outputs:
        planner, lanes = self._open or self._refuse()
        if not self._is_plain:
            return self._call_with_state(planner, lanes, self._conformed(given, named))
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
            raise _out_of_memory(shapes) from error
        finally:
            lanes.give_back(lane)
        return Outputs(self._output_names, results)

    def _call_with_state(self, planner: Planner, lanes: Lanes, arrays: list[Array]) -> Outputs:
        if self._values is not None:
            return Outputs(self._output_names, list(map(np.array, self._values)))
        with self._prepared(planner, lanes, arrays) as (lane, instance, states):
            results = [_empty(*output) for output in instance.outputs[: len(self.outputs)]]
            targets, replaced = [*results], []
            for index, state in enumerate(self._states, len(self.inputs)):
                if state.is_written and instance.plan.in_place.get(len(targets)) == index:
                    targets.append(arrays[index])
                elif state.is_written:
                    targets.append(states.spare(state))
                    replaced.append(state)
            buffers = [*map(_from_buffer, arrays), *map(_from_buffer, targets)]
            if status := _run(instance.handle, buffers, lane.failure):
                raise lane.error(status, instance.plan)
            for state in replaced:
                states.take_spare(state)
        return Outputs(self._output_names, results)

    @contextmanager
    def _prepared(
        self, planner: Planner, lanes: Lanes, arrays: list[Array]
    ) -> Iterator[tuple[Lane, Instance, States]]:
        """A lane with the plan for these inputs, to which it appends the method's states."""
        states, shapes = self._loaded().states, [x.shape for x in arrays]
        with states.lock if self._states else nullcontext():
            lane = lanes.take()
            try:
                arrays += map(states.current, self._states)
                every_shape = tuple([x.shape for x in arrays])
                yield lane, self._instance(planner, lane, every_shape, arrays), states
            except MemoryError as error:
                raise _out_of_memory(shapes) from error
            finally:
                lanes.give_back(lane)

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
            inputs.check_shapes(self.inputs, shapes[: len(self.inputs)])
            return planner.prepare(lane, shapes, arrays)
        lane.instances.move_to_end(key)
        return instance

    def explain(self, /, *given: Any, **named: Any) -> Report:
        """Prepares the plan for such inputs, and says what runs where and why.

        A model whose shapes are all fixed needs no inputs here.
        """
        planner, lanes = self._open or self._refuse()
        fixed = [(static_shape(spec), spec.dtype) for spec in self.inputs]
        if not given and not named and not planner.decisive:
            given = tuple(np.zeros(shape, dtype) for shape, dtype in fixed if shape is not None)
            given = given if len(given) == len(fixed) else ()
        arrays = self._conformed(given, named)
        if self._values is not None:
            return Report([], [], list(planner.selection.skipped), {}, {}, from_cache=True)
        with self._prepared(planner, lanes, arrays) as (_, instance, _):
            summary, selection = instance.plan.summary(), planner.selection
        was_compiled = instance.plan.constants is not None or instance.weights.has_stored
        return Report(
            [
                PartitionSummary(name, tuple(nodes), flops)
                for name, nodes, flops in summary.partitions
            ],
            [Declined(*declined) for declined in summary.declined],
            list(selection.skipped),
            dict(selection.ignored_options),
            {backend.name: backend.device for backend in selection.backends},
            from_cache=not (was_compiled or selection.was_measured),
        )

    def method(self, name: str) -> Module:
        """Another method of the same model, as a module. An ONNX model has just "forward"."""
        model = self._loaded()
        return self if name == self._name else type(self)(model, name, self._family)

    def reset(self) -> None:
        """Puts the buffers that last between calls, such as a KV cache, back to their start."""
        self._loaded().states.reset()

    def close(self) -> None:
        """Frees the memory of all the model's methods, once the calls under way have ended."""
        for module in list(self._family.modules):
            module._open = module._model = None

    def _loaded(self) -> LoadedModel:
        if self._model is None:
            raise HotshoeError("the module is closed; load the model again")
        return self._model

    def _refuse(self) -> tuple[Planner, Lanes]:
        listed = self._loaded().listed_methods()
        raise ModelError(f"the model has no method 'forward'; choose one of {listed} with `method`")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Callable[..., Module], tuple[Any, ...]]:
        """A pickle holds how the module was loaded, by path or by bytes, and none of its state."""
        source, (_, settings, address) = self._loaded().source, self._family
        return _load_again, (address or source.origin, source.digest, settings, self._name)

    def __repr__(self) -> str:
        taken, given = (", ".join(map(str, specs)) for specs in (self.inputs, self.outputs))
        return f"<hotshoe.Module ({taken}) -> ({given})>"


def planner_of(module: Module) -> Planner:
    """For the command line, which looks deeper than a report does."""
    return (module._open or module._refuse())[0]


def _checked_threads(threads: Any) -> int:
    with suppress(TypeError):
        if not isinstance(threads, bool) and 1 <= operator.index(threads) <= _MOST_THREADS:
            return operator.index(threads)
    raise OptionError(f"threads must be None or an int from 1 to {_MOST_THREADS}, not {threads!r}")


def _out_of_memory(shapes: list[tuple[int, ...]]) -> BackendError:
    return BackendError(f"there is not enough memory for inputs of shapes {shapes}")


def _load_again(
    source: Source, expected: bytes, settings: dict[str, Any], name: str | None
) -> Module:
    module = Module.load(source, **settings)
    if module._loaded().source.digest != expected:
        raise ModelError(f"{source!r} has changed since the module was pickled; load it again")
    return module if name is None else module.method(name)
