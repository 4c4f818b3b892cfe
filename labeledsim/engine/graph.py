"""The one graph builder."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial, reduce
from itertools import count
from math import prod
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from dask._task_spec import convert_legacy_graph  # Dask has no public way to copy a tuple task.
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Alias, DataNode, List, Task, TaskRef
from dask.typing import Key
from numpy.typing import DTypeLike

from labeledsim.engine.blocks.tracks import chunk_slices
from labeledsim.engine.chunking import CHUNK_BYTES
from labeledsim.engine.resources import require_task_graphs
from labeledsim.engine.tasks import run_graph, run_task
from labeledsim.kernels.types import Array

Ref = Any
"""What a task will return: a reference to it or, in an immediate graph, the value itself."""
Outputs = Mapping[str, tuple[tuple[int, ...], DTypeLike]]
_MOST_JOINED = 16


class Visit(NamedTuple):
    """One reading of some chunks, which starts only after ``gate``."""

    tag: Hashable
    gate: Ref = None


class Graph:
    """Collects tasks under keys that depend only on ``token`` and the order of calls.

    An ``immediate`` graph runs each call on the spot, for work too small to be worth scheduling.
    """

    def __init__(self, token: str, threads: int, *, lazy: bool, immediate: bool = False) -> None:
        if lazy:
            require_task_graphs()
        self.token, self.threads, self.lazy, self.immediate = token, threads, lazy, immediate
        self._tasks: dict[Key, Any] = {}
        self._numbers = count()
        self._inputs: dict[str, Any] = {}
        self._input_tasks: dict[str, Mapping[Key, Any]] = {}
        self._first_visit: dict[Key, Hashable] = {}
        self._copies: dict[tuple[Key, Hashable], Key] = {}

    def call(
        self, function: Callable[..., Any], *args: Any, key: Key | None = None, rivals: int = 1
    ) -> Ref:
        """Add a task. It shares the cores' BLAS threads with ``rivals`` tasks, itself included."""
        if self.immediate:
            return function(*args)
        key = key or self._key(getattr(function, "func", function).__name__.lstrip("_"))
        threads = max(1, self.threads // rivals) if rivals > 1 else None
        self._tasks[key] = _task(key, run_task, (None, threads, function, *args))
        return TaskRef(key)

    def nested(self, function: Callable[..., Any], *args: Any) -> Ref:
        """Return a call that runs inside the one task that takes it as an argument."""
        return function(*args) if self.immediate else _task(None, function, args)

    def share(self, value: object) -> Ref:
        """Store once a value that many tasks need."""
        if self.immediate:
            return value
        key = self._key("shared")
        self._tasks[key] = DataNode(key, value)
        return TaskRef(key)

    def total(self, parts: Sequence[Ref]) -> Ref:
        """Add parts up as a binary tree."""
        if len(parts) == 1:
            return parts[0]
        middle = (len(parts) + 1) // 2
        return self.call(add, self.total(parts[:middle]), self.total(parts[middle:]))

    def running_total(self, parts: Sequence[Ref], width: int) -> Ref:
        """Add parts up ``width`` at a time, so that what waits does not grow with their number."""
        groups = (self.total(parts[at : at + width]) for at in range(0, len(parts), width))
        return reduce(partial(self.call, add), groups)

    def gate(self, *after: Ref) -> Ref:
        """Return a weightless task that waits for others, or None if there are none."""
        awaited = [ref for ref in after if isinstance(ref, TaskRef)]
        return self.call(_wait, *awaited) if awaited else None

    def chunk(self, array: da.Array, coordinates: Sequence[int], visit: Visit | None) -> Ref:
        """Refer to a chunk of an input.

        Dask holds a chunk until its last use, so each later visit gets its own copy of the tasks
        that make it. The first visit uses the input's own key, which other results can share.
        """
        self._inputs[array.name] = array
        key = (array.name, *coordinates)
        if visit is None or (
            visit.gate is None and self._first_visit.setdefault(key, visit.tag) == visit.tag
        ):
            return TaskRef(key)
        if array.name not in self._input_tasks:
            self._input_tasks[array.name] = convert_legacy_graph(dict(array.dask))
        return TaskRef(self._copy(self._input_tasks[array.name], key, visit))

    def _copy(self, tasks: Mapping[Key, Any], target: Key, visit: Visit) -> Key:
        pending = []

        def renamed(key: Key) -> Key:
            task: Any = tasks.get(key)
            if isinstance(task, Alias) and task.target != key:
                return renamed(task.target)
            if not _can_run_again(task):
                return key
            if (key, visit.tag) not in self._copies:
                self._copies[key, visit.tag] = self._key("reread")
                pending.append(key)
            return self._copies[key, visit.tag]

        result = renamed(target)
        while pending:
            key = pending.pop()
            names = {old: new for old in tasks[key].dependencies if (new := renamed(old)) != old}
            task = tasks[key].substitute(names, key=renamed(key))
            if visit.gate is not None and not names:
                task = Task(task.key, after, visit.gate, task)
            self._tasks[task.key] = task
        return result

    def key_after(self, name: str, ref: Ref, *details: object) -> Key | None:
        """Name a task for what it follows, where results of one job begin to differ."""
        return (f"{name}-{tokenize(ref.key, details)}", 0) if self.lazy else None

    def _key(self, name: str) -> Key:
        return (f"{name}-{self.token}", next(self._numbers))

    def deliver(self, result: Ref, outputs: Outputs) -> dict[str, Any]:
        """Return the arrays of a task that yields a mapping: lazily if any input is lazy."""
        if self.lazy:
            return self._lazily([result], [()], outputs)
        (found,) = self._run([result])
        return {name: _output(found, name, *spec) for name, spec in outputs.items()}

    def deliver_blocks(
        self, parts: Sequence[Ref], widths: Sequence[int], outputs: Outputs
    ) -> dict[str, Any]:
        """Do the same for tasks whose arrays are to be joined along a further, last axis."""
        if not self.lazy:
            arrays = _allocated(outputs, sum(widths))
            put = partial(_put, arrays)
            self._run(list(map(partial(self.call, put), parts, chunk_slices(widths))))
            return arrays
        size = sum(prod(shape) * np.dtype(dtype).itemsize for shape, dtype in outputs.values())
        # Each output takes a task for each of its chunks, so small blocks are joined first.
        if (step := min(_MOST_JOINED, CHUNK_BYTES // max(1, size * max(widths)))) > 1:
            groups = [slice(at, at + step) for at in range(0, len(parts), step)]
            parts = [self.call(_joined, list(parts[at]), widths[at], outputs) for at in groups]
            widths = [sum(widths[at]) for at in groups]
        return self._lazily(parts, [(width,) for width in widths], outputs)

    def as_array(self, chunks: Any, dtype: DTypeLike) -> da.Array:
        """Return the array whose chunks are the tasks with the keys (token, *coordinates)."""
        layers = HighLevelGraph.from_collections(self.token, self._tasks, [*self._inputs.values()])
        return da.Array(layers, self.token, chunks, dtype)

    def _run(self, refs: Sequence[Ref]) -> Any:
        if self.immediate:
            return refs
        return run_graph(self._tasks, [ref.key for ref in refs], self.threads)

    def _lazily(
        self, parts: Sequence[Ref], tails: Sequence[tuple[int, ...]], outputs: Outputs
    ) -> dict[str, da.Array]:
        layer = f"labeledsim-{tokenize(parts[0].key)}"
        common = HighLevelGraph.from_collections(layer, self._tasks, [*self._inputs.values()])
        return {
            name: _lazy(common, layer, parts, tails, name, *spec) for name, spec in outputs.items()
        }


def _allocated(outputs: Outputs, width: int) -> dict[str, Array]:
    return {name: np.empty((*shape, width), dtype) for name, (shape, dtype) in outputs.items()}


def _put(arrays: Mapping[str, Array], part: Mapping[str, Any], place: slice) -> None:
    for name, array in arrays.items():
        array[..., place] = np.reshape(part[name], array[..., place].shape)


def _joined(
    parts: Sequence[Mapping[str, Any]], widths: Sequence[int], outputs: Outputs
) -> dict[str, Array]:
    arrays = _allocated(outputs, sum(widths))
    for part, place in zip(parts, chunk_slices(widths), strict=True):
        _put(arrays, part, place)
    return arrays


def _lazy(
    common: HighLevelGraph,
    layer: str,
    parts: Sequence[Ref],
    tails: Sequence[tuple[int, ...]],
    name: str,
    shape: tuple[int, ...],
    dtype: DTypeLike,
) -> da.Array:
    label, tasks = f"{name}-{tokenize(parts[0].key, shape)}", {}
    for number, (part, tail) in enumerate(zip(parts, tails, strict=True)):
        key: Any = (label, *[0] * len(shape), *[number] * len(tail))
        tasks[key] = Task(key, _output, part, name, shape + tail, dtype)
    graph = HighLevelGraph({**common.layers, label: tasks}, {**common.dependencies, label: {layer}})
    chunks = (*((size,) for size in shape), *zip(*tails, strict=True))
    return da.Array(graph, label, chunks, meta=np.empty((0,) * len(chunks), dtype))


def _can_run_again(task: Any) -> bool:
    """Rule out what is already in memory, and the outputs of a cluster's peer-to-peer rechunk."""
    return isinstance(task, Task) and not any(
        isinstance(key, str) and key.startswith("shuffle-barrier") for key in task.dependencies
    )


def _task(key: Key | None, function: Callable[..., Any], args: Sequence[Any]) -> Task:
    return Task(key, function, *(List(*arg) if isinstance(arg, list) else arg for arg in args))


@np.errstate(over="ignore", invalid="ignore")
def add(left: Any, right: Any) -> Any:
    """Add two partial results; mappings add key by key."""
    if not isinstance(left, dict):
        return left + right
    return left | {
        key: add(left[key], part) if key in left else part for key, part in right.items()
    }


def after(gate: None, value: Any) -> Any:
    """Return ``value``. As a task, this makes a nested task wait for the gate."""
    return value


def _wait(*_: object) -> None:
    return None


def _output(result: Mapping[str, Any], name: str, shape: tuple[int, ...], dtype: DTypeLike) -> Any:
    return np.asarray(result[name], dtype).reshape(shape)
