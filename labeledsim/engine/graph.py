"""The one graph builder."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from functools import partial, reduce
from itertools import count, islice
from math import prod
from typing import Any, NamedTuple, Protocol, Self

import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import Alias, DataNode, List, Task, TaskRef
from dask.typing import Key
from numpy.typing import DTypeLike

from labeledsim.borrowed import as_task_objects
from labeledsim.engine.blas import blas_threads
from labeledsim.engine.chunking import chunk_slices
from labeledsim.engine.resources import require_task_graphs
from labeledsim.kernels.products.product import on_device
from labeledsim.kernels.types import Array
from labeledsim.progress import TaskWork, on_threads

Ref = Any
"""What a task will return: a reference to it or, in an immediate graph, the value itself."""


class Output(Protocol):
    """What the engine needs to know of a result variable."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> DTypeLike: ...
    @property
    def by_group(self) -> bool:
        """Whether the populations of x come right after its batches."""


Outputs = Mapping[str, Output]


def output_bytes(outputs: Outputs) -> int:
    return sum(prod(each.shape) * np.dtype(each.dtype).itemsize for each in outputs.values())


class Visit(NamedTuple):
    """One reading of some chunks, which starts only after the task ``gate``."""

    tag: Any
    gate: Ref = None


class Graph:
    """Collects tasks under keys that depend only on ``token`` and the order of calls.

    ``small`` work is not worth sharing out the cores for. Unless it is lazy, the graph is then
    *immediate*, and runs each call on the spot.
    """

    def __init__(
        self,
        token: str,
        threads: int,
        *,
        lazy: bool,
        small: bool = False,
        device: str | None = None,
    ) -> None:
        if lazy:
            require_task_graphs()
        self.token, self.threads, self.lazy = token, threads, lazy
        self._small, self.immediate = small, small and not lazy
        self._device, self._numbers = device, count()
        self._tasks: dict[Key, Any] = {}
        self._annotations: dict[str, dict[Key, Any]] = defaultdict(dict)
        self._inputs: dict[str, da.Array] = {}
        self._upstream: set[str] = set()
        self._input_tasks: dict[str, Mapping[Key, Any]] = {}
        self._first_visit: dict[Key, Hashable] = {}

    @classmethod
    def on_the_spot(cls) -> Self:
        """Return a graph with which a task does for itself what other tasks would."""
        return cls("", 1, lazy=False, small=True)

    def call(
        self, function: Callable[..., Any], *args: Any, key: Key | None = None, concurrent: int = 1
    ) -> Ref:
        """Add a task, which shares BLAS's threads with ``concurrent`` tasks, itself included."""
        if self.immediate:
            return run_task(self._device, None, function, *args) if self.token else function(*args)
        key = key or self._key(getattr(function, "func", function).__name__.lstrip("_"))
        threads = max(1, self.threads // concurrent) if concurrent > 1 and not self._small else None
        self._tasks[key] = Task(
            key, run_task, self._device, threads, function, *map(_argument, args)
        )
        return TaskRef(key)

    def nested(self, function: Callable[..., Any], *args: Any) -> Ref:
        """Return a call that runs inside each task that takes it as an argument."""
        return function(*args) if self.immediate else Task(None, function, *map(_argument, args))

    def share(self, value: object) -> Ref:
        """Store once a value that many tasks need."""
        if not self.lazy:
            return value
        key = self._key("shared")
        self._tasks[key] = DataNode(key, value)
        return TaskRef(key)

    def total(self, parts: Sequence[Ref], combine: Callable[[Ref, Ref], Ref] | None = None) -> Ref:
        """Add parts up as a binary tree."""
        if len(parts) == 1:
            return parts[0]
        middle = (len(parts) + 1) // 2
        halves = self.total(parts[:middle], combine), self.total(parts[middle:], combine)
        return combine(*halves) if combine else self.call(add, *halves)

    def running_total(
        self, parts: Iterable[Ref], width: int, combine: Callable[[Ref, Ref], Ref] | None = None
    ) -> Ref:
        """Add parts up ``width`` at a time, so that what waits does not grow with their number."""
        parts = iter(parts)
        groups = (
            self.total(each, combine) for each in iter(lambda: list(islice(parts, width)), [])
        )
        return reduce(combine or partial(self.call, add), groups)

    def gate(self, *after: Ref) -> Ref:
        """Return a weightless task that waits for others, or None if there are none."""
        awaited = [ref for ref in after if isinstance(ref, TaskRef)]
        return self.call(_wait, *awaited) if awaited else None

    def in_one_chunk(self, array: Any) -> Ref:
        """Refer to all of a small array."""
        lazy = isinstance(array, da.Array)
        return self.chunk(array.rechunk(-1), [0] * array.ndim, None) if lazy else array

    def chunk(self, array: da.Array, coordinates: Sequence[int], visit: Visit | None) -> Ref:
        """Refer to a chunk of an input.

        Dask holds a chunk until its last use, so each later visit gets its own copy of the tasks
        that make it. The first visit uses the input's own key, which other results can share.
        """
        # Arrays of one name have the same values, but perhaps not the same tasks.
        array = self._inputs.setdefault(array.name, array)
        key = (array.name, *coordinates)
        if visit is None or (
            visit.gate is None and self._first_visit.setdefault(key, visit.tag) == visit.tag
        ):
            return TaskRef(key)
        if array.name not in self._input_tasks:
            self._input_tasks[array.name] = as_task_objects(dict(array.dask))
        return TaskRef(self._copy(array, key, visit))

    def _copy(self, array: da.Array, target: Key, visit: Visit) -> Key:
        tasks, pending = self._input_tasks[array.name], []
        annotated = [layer for layer in array.dask.layers.values() if layer.annotations]

        def renamed(key: Key) -> Key:
            task: Any = tasks.get(key)
            if isinstance(task, Alias) and task.target != key:
                return renamed(task.target)
            if not _can_run_again(task):
                self._depend_on(array, key, task)
                return key
            # Not numbered in turn: arrays of one name can have different tasks, as after `persist`.
            if (copy := (f"reread-{self.token}", visit.tag, key)) not in self._tasks:
                self._tasks[copy] = None
                pending.append(key)
            return copy

        result = renamed(target)
        while pending:
            key = pending.pop()
            names = {old: new for old in tasks[key].dependencies if (new := renamed(old)) != old}
            task = tasks[key].substitute(names, key=renamed(key))
            if visit.gate is not None and not names:
                task = Task(task.key, _after, visit.gate, task)
            self._tasks[task.key] = task
            for name, value in (
                at for each in annotated if key in each for at in each.annotations.items()
            ):
                self._annotations[name][task.key] = value(key) if callable(value) else value
        return result

    def _depend_on(self, array: da.Array, key: Key, task: Any) -> None:
        """Keep a key in reach, even if a persisted copy of ``array`` replaces its last layer."""
        if isinstance(task, DataNode):
            self._tasks[key] = task
        else:
            self._upstream |= {name for name, layer in array.dask.layers.items() if key in layer}

    def key_after(self, name: str, ref: Ref, *details: object) -> Key | None:
        """Name a task for what it follows, where results of one job begin to differ."""
        return (f"{name}-{tokenize(ref.key, details)}", 0) if self.lazy else None

    def _key(self, name: str) -> Key:
        return (f"{name}-{self.token}", next(self._numbers))

    def deliver(
        self, parts: Sequence[Ref], outputs: Outputs, widths: Sequence[int] = ()
    ) -> dict[str, Any]:
        """Return the arrays in some tasks' mappings: lazily, if any input is lazy.

        There is one task, or else each has a part of a further, last axis, of the given ``widths``.
        """
        if self.lazy:
            layer = f"labeledsim-{tokenize(parts[0].key)}"
            common = self._layers(layer)
            return {
                at: _lazy(common, layer, parts, widths, at, each) for at, each in outputs.items()
            }
        if not widths:
            (found,) = self._run(parts)
            return {at: _output(found, at, each.shape, each.dtype) for at, each in outputs.items()}
        arrays = {
            at: np.empty((*each.shape, sum(widths)), each.dtype) for at, each in outputs.items()
        }
        places = zip(parts, chunk_slices(widths), strict=True)
        self._run([self.call(partial(_put, arrays), part, place) for part, place in places])
        return arrays

    def as_array(self, chunks: Any, dtype: DTypeLike) -> da.Array:
        """Return the array whose chunks are the tasks with the keys (token, *coordinates)."""
        return da.Array(self._layers(self.token), self.token, chunks, dtype)

    def _layers(self, name: str) -> HighLevelGraph:
        layer = MaterializedLayer(self._tasks)
        copied = {kind: by_key.get for kind, by_key in self._annotations.items()}
        layer.annotations = (copied | dict(layer.annotations or {})) or None
        inputs: list[Any] = list(self._inputs.values())
        graph = HighLevelGraph.from_collections(name, layer, inputs)
        needs = graph.dependencies[name] | self._upstream
        return HighLevelGraph(graph.layers, {**graph.dependencies, name: needs})

    def _run(self, refs: Sequence[Ref]) -> Any:
        if self.immediate:
            return refs
        # On this machine's threads, whatever scheduler Dask is set to use.
        return on_threads("Computing", self._tasks, [ref.key for ref in refs], self.threads)


def run_task(
    device: str | None, threads: int | None, function: Callable[..., Any], *args: Any
) -> Any:
    """Call a function with its products on ``device``, and with so many ``threads`` for BLAS."""
    with TaskWork(), blas_threads(threads) if threads else nullcontext():
        return on_device(device, function, *args) if device else function(*args)


@np.errstate(over="ignore", invalid="ignore")
def add(left: Any, right: Any) -> Any:
    """Add two partial results; mappings add key by key."""
    if not isinstance(left, dict):
        return left + right
    return left | {
        key: add(left[key], part) if key in left else part for key, part in right.items()
    }


def _argument(value: Any) -> Any:
    return List(*map(_argument, value)) if isinstance(value, list) and value else value


def _lazy(
    common: HighLevelGraph,
    layer: str,
    parts: Sequence[Ref],
    widths: Sequence[int],
    name: str,
    output: Output,
) -> da.Array:
    shape, dtype = output.shape, output.dtype
    label, tasks = f"{name}-{tokenize(parts[0].key, shape)}", {}
    for number, part in enumerate(parts):
        key: Any = (label, *[0] * len(shape), *[number] * bool(widths))
        tasks[key] = Task(key, _output, part, name, (*shape, *widths[number : number + 1]), dtype)
    graph = HighLevelGraph({**common.layers, label: tasks}, {**common.dependencies, label: {layer}})
    chunks = (*((size,) for size in shape), *[tuple(widths)] * bool(widths))
    return da.Array(graph, label, chunks, meta=np.empty((0,) * len(chunks), dtype))


def _output(result: Mapping[str, Any], name: str, shape: tuple[int, ...], dtype: DTypeLike) -> Any:
    return np.asarray(result[name], dtype).reshape(shape)


def _put(arrays: Mapping[str, Array], part: Mapping[str, Any], place: slice) -> None:
    for name, array in arrays.items():
        array[..., place] = np.reshape(part[name], array[..., place].shape)


def _can_run_again(task: Any) -> bool:
    """Rule out what is already in memory, and the outputs of a cluster's peer-to-peer rechunk."""
    return isinstance(task, Task) and not any(
        isinstance(key, str) and key.startswith("shuffle-barrier") for key in task.dependencies
    )


def _after(gate: None, value: Any) -> Any:
    """Return ``value``. As a task, this makes a nested task wait for the gate."""
    return value


def _wait(*_: object) -> None:
    return None
