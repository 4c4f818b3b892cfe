"""What a schedule costs in reads, arithmetic, memory and time."""

from collections.abc import Sequence
from math import ceil, prod
from typing import NamedTuple

import numpy as np

from labeledsim.engine.blocks.schedule import Basis, Lane, Schedule
from labeledsim.engine.job import Job, Sides, Wishes
from labeledsim.kernels.blocks.splits import MOST_CANDIDATES
from labeledsim.kernels.products import devices
from labeledsim.kernels.terms.influence import NARROWEST_SLICE, SLICE_VALUES
from labeledsim.kernels.terms.sketch import sums as sketch_sums
from labeledsim.kernels.terms.sketch.estimates import FOLDS

# Times, in float32 multiply-adds on the same core. They only rank schedules.
_PER_BYTE_READ = 30
_PER_VALUE_CENTRED = 80
_PER_GRAM_ENTRY = 100
_PER_TASK = 10_000_000

_COPIES_IN_READING = 3
"""A chunk as stored, as decoded, and as returned."""
_BYTES_PER_PAIR = 360
"""The terms of a pair of populations, its measures and its status."""
_BYTES_PER_LINE = 24
"""The masks, indices and means that go with each row and column of a block."""
_SLACK = 2**26
"""What the allocator keeps of freed blocks, and BLAS of its buffers, for each thread."""


class Cost(NamedTuple):
    passes: int
    flops: int
    peak_memory: int
    tasks: int
    time: float


def estimate(schedule: Schedule) -> Cost:
    job, lanes = schedule.job, schedule.lanes
    passes = {side: _passes(schedule, side) for side in lanes}
    work = multiply_adds(job, schedule.basis, schedule.narrow)
    tasks = sum(_tasks(schedule, side, passes[side]) for side in lanes)
    time = work + _PER_TASK * tasks + sum(_overhead(schedule, side, passes[side]) for side in lanes)
    if job.probes and schedule.rounds > 1:
        time = int(time / _busy_share(schedule))
    return Cost(max(passes.values(), default=1), 2 * work, _peak_memory(schedule), tasks, time)


def all_passes(schedule: Schedule) -> int:
    """Count the pass that finds the halves too, which is the same for every schedule."""
    sources = schedule.job.sources
    return max((_passes(schedule, at) + sources[at].hides_trials for at in sources), default=1)


def _busy_share(schedule: Schedule) -> float:
    """Return the share of threads at work, given that each round waits for the one before it."""
    threads, lanes = schedule.rivals, schedule.lanes.values()
    blocks = [
        len(schedule.batches) * len(each) for lane in lanes for each in lane.rounds(schedule.rounds)
    ]
    return sum(blocks) / sum(threads * ceil(count / threads) for count in blocks)


def multiply_adds(job: Job, basis: Basis, narrow: Sides) -> int:
    if job.kernel:
        return 0
    if job.probes:
        return _sketch_multiply_adds(job, job.probes.number)
    p, paired = job.n_rows, job.goal == "pairs"
    widths = {side: source.shape[2] for side, source in job.sources.items()}
    halves = {side: source.halves for side, source in job.sources.items()}
    if basis == "neuron":
        work = sum(p * _within(job, side) * halves[side] ** 2 for side in widths) / 2
        if paired:
            between = p * prod(widths[side] * halves[side] for side in (0, len(widths) - 1))
            work = work + between if len(widths) == 2 else between / 2
    else:
        work = sum(p * p * widths[side] * halves[side] for side in widths if side not in narrow) / 2
        for side in narrow:
            work += p * p * widths[side] * halves[side] * job.n_populations[-1 - side]
            work += p * _within(job, side) * halves[side] ** 2 / 2
        if paired and not narrow:
            work += p * p * job.n_populations[0] * job.n_populations[-1] / 2
    for side in job.wishes.neurons if job.wishes and job.wishes.influence else ():
        other = len(job.sides) - 1 - side
        if basis == "neuron":
            work += p * halves[side] * (_within(job, side) + widths[side] * widths[other])
        else:
            work += p * p * halves[side] * widths[side] * (1 + job.n_populations[other])
    return int(work * job.n_batch)


def _sketch_multiply_adds(job: Job, k: int) -> int:
    """Count XᵀZ and X(XᵀZ) and then, twice for float64, what reduces them to the terms."""
    p = job.n_rows
    work = 2 * p * k * sum(source.shape[2] for source in job.sources.values())
    work += p * p * k * sum(stored.n_populations for stored in job.stored.values())
    work += 2 * _sketch_sums(job) * (p + FOLDS * k) * k * k
    return work * job.n_batch


def _sketch_sums(job: Job) -> int:
    """Count the probe × probe sums: two for each population and one for each pair."""
    counts = job.n_populations
    pairs = prod(counts) if len(counts) == 2 else counts[0] * (counts[0] - 1) // 2
    return pairs + 2 * sum(counts)


def _within(job: Job, side: int) -> int:
    """Count the entries of each population's product with itself."""
    return sum(size**2 for size in job.sources[side].population_sizes.tolist())


def _longest(spans: Sequence[range]) -> int:
    return max(map(len, spans))


def _sweeps(schedule: Schedule, side: int, touched: int) -> int:
    """Count the sweeps that include any of ``touched`` panels of one side."""
    surveys = schedule.extra_passes(side)
    if not schedule.tiled:
        return surveys + 1
    panels = len(schedule.lanes[side].outer)
    if schedule.basis == "neuron":
        panels, touched = len(schedule.panels), touched * (1 + schedule.job.twins)
    spared = panels - touched
    return surveys * touched + (panels * (panels + 1) - spared * (spared + 1)) // 2


def _passes(schedule: Schedule, side: int) -> int:
    """Return how often the most-read chunk of one side is read."""
    lane = schedule.lanes[side]
    if lane.kept:
        return 1
    outer, inner = lane.tracks
    rounds = [lane.extent(numbers) for numbers in lane.rounds(schedule.rounds)]
    repeats = lane.grid.batch.touches(schedule.batches) * inner.touches(rounds)
    return repeats * _sweeps(schedule, side, outer.touches(lane.outer))


def _tasks(schedule: Schedule, side: int, passes: int) -> int:
    """Count the blocks and the reads of one side."""
    lane = schedule.lanes[side]
    return (
        lane.n_blocks(schedule.batches) * _sweeps(schedule, side, 1) + passes * lane.grid.n_chunks
    )


def _overhead(schedule: Schedule, side: int, passes: int) -> int:
    """Return the time that one side takes in reading, centring and adding up."""
    lane = schedule.lanes[side]
    source = lane.grid.source
    read = 0 if source.viewable else prod(source.array.shape) * source.array.dtype.itemsize
    centred = _PER_VALUE_CENTRED * prod(source.shape)
    added = _PER_GRAM_ENTRY * _entries(schedule, side).partial * lane.n_blocks(schedule.batches)
    sweeps = _sweeps(schedule, side, 1)
    adding = 1 if schedule.job.probes else sweeps
    return _PER_BYTE_READ * passes * read + sweeps * centred + adding * added


class _Entries(NamedTuple):
    """The size of one side's share in the result of one block, and of a whole sweep."""

    partial: int
    whole: int


def _entries(schedule: Schedule, side: int) -> _Entries:
    job, lane = schedule.job, schedule.lanes[side]
    batch, width = _longest(schedule.batches), _longest(lane.outer)
    if job.kernel:
        return _Entries(job.kernel.fixed_bytes // 4, job.kernel.fixed_bytes // 4)
    halves = 1 if lane.grid.source.crossvalidated else lane.grid.source.halves
    if job.whole and job.whole.folds:
        joint = sum(len(each.grid.columns) for each in schedule.lanes.values())
        entries = job.whole.folds * joint**2 // len(schedule.lanes)
    elif side in schedule.narrow:
        values = job.n_rows * len(lane.grid.columns)
        entries = values if job.whole else _within(job, side) * halves + 4 * values
    elif not lane.by_rows:
        open_now = lane.grid.open_populations(lane.inner)
        size = width * (job.probes.number if job.probes else width)
        return _Entries(
            *(
                batch * size * min(halves, 2 + schedule.tiled) * n
                for n in (open_now, job.n_populations[side])
            )
        )
    elif job.probes:
        entries = width * job.probes.number
    elif schedule.tiled:
        entries = max(_longest(each.outer) for each in schedule.lanes.values()) ** 2
        entries //= len(schedule.lanes)
    elif len(schedule.lanes) == 2:
        entries = _within(job, side) + width * len(schedule.lanes[1 - side].outer[0]) // 2
    else:
        entries = width**2 if job.goal == "pairs" else _within(job, side)
    entries *= batch * halves ** (1 + lane.by_rows)
    return _Entries(entries, entries)


def _peak_memory(schedule: Schedule) -> int:
    job, threads = schedule.job, schedule.rivals
    lasting = sum(_lasting_bytes(schedule, side) for side in schedule.lanes)
    for stored in job.stored.values():
        lasting += stored.array.size * (stored.array.dtype.itemsize * 2 + 8)
    if job.goal == "gram":
        lasting += 8 * job.n_batch * job.n_rows**2 * job.n_populations[0]
    if job.goal == "pairs":
        lasting += _BYTES_PER_PAIR * job.n_batch * job.n_populations[0] * job.n_populations[-1]
    if job.whole:
        lasting += job.whole.workspace * min(threads, len(schedule.batches))
        lasting += job.n_batch * job.whole.result
    if any(source.trial_numbers is not None for source in job.sources.values()):
        lasting += _split_bytes(job)
    if job.wishes:
        lasting += _detail_bytes(schedule, job.wishes)
    passing = [_passing_bytes(schedule, company) for company in schedule.companies]
    if job.probes:
        lasting += _probe_bytes(schedule, job.probes.number)
        passing.append(_reducing_bytes(schedule, job.probes.number))
    if job.device:
        lasting += _staging_bytes(schedule)
    in_use = lasting + max(passing, default=0)
    return int(in_use + min(in_use * 3 // 4, threads * _SLACK))


def _split_bytes(job: Job) -> int:
    """Count the halves of each stimulus, and the partial records of the splits ruled out for it."""
    n_trials = sum(source.n_trials for source in job.sources.values())
    records = job.resources.threads + job.resources.slots.bit_length()
    lists = 4 * job.resources.threads * n_trials * min(2**n_trials, MOST_CANDIDATES)
    return lists + job.n_rows * (
        n_trials + records * max(8, min(2**n_trials, MOST_CANDIDATES) // 8)
    )


def _batches_at_once(schedule: Schedule) -> int:
    return _longest(schedule.batches) * min(len(schedule.batches), schedule.job.resources.threads)


def _probe_bytes(schedule: Schedule, k: int) -> int:
    """Count the probes as bits and as numbers, and the sketches of stored Gram matrices."""
    job, rows = schedule.job, _longest(schedule.row_spans)
    itemsize = max((source.product_dtype.itemsize for source in job.sources.values()), default=8)
    copies = schedule.rivals if schedule.basis == "neuron" else 1
    # A product with float64 converts them.
    numbers = rows * (4 * copies + 8 * schedule.rivals * (itemsize == 8))
    stored = 8 * job.n_rows * sum(each.n_populations for each in job.stored.values())
    return _batches_at_once(schedule) * k * (job.n_rows // 4 + numbers + stored)


def _reducing_bytes(schedule: Schedule, k: int) -> int:
    """Count what turns sketches into measures; by rows, that takes a pass over all sides."""
    job, counts, batch = schedule.job, schedule.job.n_populations, _batches_at_once(schedule)
    sums = batch * k * k * _sketch_sums(job)
    estimating = batch * k * (k * (3 * sum(counts) + 6) + 6 * counts[0] * counts[-1])
    applied = batch * k * _longest(schedule.row_spans)
    slices = 2 * min(applied, sketch_sums.SLICE_VALUES) * (1 + sum(counts))
    if schedule.basis != "neuron":
        return 8 * (sums + max(estimating, slices))
    at_work = schedule.rivals * (sums + slices + applied * (1 + sum(counts)))
    at_work += sums * (1 + job.resources.slots.bit_length())
    sweep = _passing_bytes(schedule, list(schedule.lanes), summing=False)
    return max(8 * (sums + estimating), 8 * at_work + sweep)


def _staging_bytes(schedule: Schedule) -> int:
    """Count two slabs of two operands for each thread at the device, at their widest."""
    blocks = (_longest(lane.rows) * _longest(lane.columns) for lane in schedule.lanes.values())
    slab = min(devices.SLAB_VALUES, _longest(schedule.batches) * max(blocks, default=0))
    return 32 * slab * min(schedule.rivals, devices.AT_ONCE)


def _detail_bytes(schedule: Schedule, wishes: Wishes) -> int:
    """Count the details, as parts and joined, and the scratch space in which they are made."""
    job, batch = schedule.job, _longest(schedule.batches)
    values = 2 * job.n_rows * sum(job.n_populations)
    for side in wishes.neurons:
        source, lane = job.sources[side], schedule.lanes[side]
        others = job.n_populations[-1 - side] * wishes.influence
        values += source.shape[2] * (20 + 30 * others)
        if wishes.influence:
            values += 3 * job.n_rows * source.n_populations * others * (source.halves > 1)
            part = _longest(lane.rows) * _longest(lane.columns)
            part = min(part, max(SLICE_VALUES // batch, NARROWEST_SLICE * _longest(lane.rows)))
            matrices = _entries(schedule, side).whole // batch + job.n_rows**2 * others * (
                not lane.by_rows
            )
            values += schedule.rivals * (8 * part * source.halves + matrices // 2)
    if wishes.spectrum:
        values += 4 * (job.rank if schedule.basis == "neuron" else job.n_rows) ** 2
    return 8 * batch * values


def _piece_bytes(lane: Lane) -> int:
    """Return the bytes held for each value of a chunk that has been read and averaged."""
    source = lane.grid.source
    if source.axes.trials and not source.crossvalidated:
        return 8 * source.halves
    return 0 if source.viewable else int(source.array.dtype.itemsize * source.halves)


def _lasting_bytes(schedule: Schedule, side: int) -> int:
    """Count what stays while the other side is swept: finished matrices and kept chunks."""
    lane = schedule.lanes[side]
    source = lane.grid.source
    summed = (len(lane.inner) > 1 or schedule.job.device) and not schedule.job.probes
    itemsize = 8 if summed else source.product_dtype.itemsize
    # Near the end of one sweep, idle threads begin the next.
    at_once = min(2, schedule.rivals) if schedule.tiled or len(schedule.batches) > 1 else 1
    lasting = at_once * itemsize * _entries(schedule, side).whole
    if lane.kept:
        lasting += _piece_bytes(lane) * prod(source.axes.sizes(source.array.shape)[1:])
    if schedule.surveys_columns(side):
        lasting += 17 * _longest(schedule.batches) * source.shape[2]
    return int(lasting)


def _passing_bytes(schedule: Schedule, company: list[int], *, summing: bool = True) -> int:
    """Count what a sweep needs while it lasts."""
    held, waiting, working = np.transpose(
        [_sweep_bytes(schedule, side, summing) for side in company]
    )
    reading = max(_reading_bytes(schedule, schedule.lanes[side]) for side in company)
    # A thread reads or multiplies, and reuses the memory unless averaging has changed its shape.
    averaged = any(schedule.lanes[side].grid.source.axes.trials for side in company)
    at_work = max(working.sum(), reading) + averaged * min(working.sum(), reading) // 2
    # It has let go of one side's chunks by the time that it gathers the other's.
    return int(held.max() + waiting.sum() + at_work)


def _sweep_bytes(schedule: Schedule, side: int, summing: bool) -> tuple[int, int, int]:
    """Count one side's chunks, its partial sums that wait, and its blocks and products at work."""
    lane, batch = schedule.lanes[side], _longest(schedule.batches)
    source, inner = lane.grid.source, lane.tracks[1]
    sweeps = len(schedule.batches) * len(lane.outer)
    threads = min(schedule.job.resources.threads, sweeps * len(lane.inner))
    panels = 2 if schedule.tiled and not (lane.by_rows and len(schedule.lanes) == 2) else 1
    across = panels * batch * _longest(lane.outer)

    held = 0
    if not lane.kept:
        longest_round = _longest([lane.extent(each) for each in lane.rounds(schedule.rounds)])
        open_values = min(longest_round * min(sweeps, threads), threads * inner.reach(lane.inner))
        held = _piece_bytes(lane) * across * open_values

    exact, itemsize = source.exact_dtype.itemsize, source.product_dtype.itemsize
    second_copy = exact if source.interleaved else itemsize * (exact != itemsize)
    if schedule.job.kernel:
        second_copy = schedule.job.kernel.bytes_per_value
    if source.crossvalidated:
        second_copy += 2 * exact + 3  # Deviations, a copy of them to multiply, and masks.
    block = across * _longest(lane.inner) * (exact + second_copy) * source.halves
    block += _BYTES_PER_LINE * batch * (_longest(lane.outer) + _longest(lane.inner))

    partial = _entries(schedule, side).partial * summing
    sums = min(len(lane.inner) - 1, 1 + schedule.job.resources.slots).bit_length()
    waiting = 8 * partial * (sums + (len(lane.inner) > 4))
    products = (len(lane.inner) > 1) + 3 * source.crossvalidated
    fresh = (8 if schedule.job.device else itemsize) * partial * products
    return held, waiting, threads * (block + fresh)


def _reading_bytes(schedule: Schedule, lane: Lane) -> int:
    source, chunks = lane.grid.source, lane.grid.chunks
    if source.viewable:
        return 0
    trials, *cell = source.axes.sizes([max(sizes) for sizes in chunks])
    copies = 1 if isinstance(source.array, np.ndarray) else _COPIES_IN_READING
    one_read = copies * trials * prod(cell) * source.array.dtype.itemsize
    for axis in () if source.crossvalidated else source.axes.trials:
        sums = min(len(chunks[axis]), 3) * (12 + 2 * source.product_dtype.itemsize) * source.halves
        one_read += prod(cell) * sums
    return int(one_read * min(schedule.job.resources.threads, lane.grid.n_chunks))
