"""Random histories of one store, against a model of it in memory."""

import shutil
import tempfile
import warnings
from contextlib import nullcontext, suppress
from pathlib import Path
from unittest.mock import patch

import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import labeledsim as ls
from labeledsim.io import chunk_files
from labeledsim.io.stores import zarr_writing

N_STIMULI, WIDTH = 3, 2
AREAS = [[0, 1, 2, None], ["V1", "", "<missing>", None], [1, "1", 2.5, None]]
SEEDS = st.integers(0, 2**16)


def responses(seed, n_neurons, dtype):
    """Half of these are blank, as such chunks are the ones that xarray may leave out."""
    rng, blank = np.random.default_rng(seed), np.nan if dtype == "float32" else 0
    values = rng.integers(1, 100, (N_STIMULI, n_neurons))
    return (np.full(values.shape, blank) if seed % 2 else values).astype(dtype)


@st.composite
def recordings(draw):
    n_neurons, dtype = draw(st.integers(1, 5)), draw(st.sampled_from(["float32", "int16"]))
    labels = st.sampled_from(draw(st.sampled_from(AREAS)))
    area = np.array(draw(st.lists(labels, min_size=n_neurons, max_size=n_neurons)), object)
    x = ls.from_array(responses(draw(SEEDS), n_neurons, dtype), area=("neuron", area))
    return x.assign_attrs(window=(0, draw(st.integers(1, 9))))


def narrow_chunks(variable):
    return tuple(WIDTH if dim == "neuron" else N_STIMULI for dim in variable.dims)


class History(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp())
        self.path = self.folder / "live/x.zarr"
        self.opened, self.patches = [], pytest.MonkeyPatch()

    def teardown(self):
        self.patches.undo()
        shutil.rmtree(self.folder)

    @initialize(x=recordings(), most_surveyed=st.sampled_from([0, 100]))
    def save(self, x, most_surveyed):
        self.patches.setattr(zarr_writing, "written_chunk", narrow_chunks)
        self.patches.setattr(chunk_files, "_MOST_SURVEYED", most_surveyed)
        ls.save(x, self.path)
        self.model, self.damaged = x, False

    @rule(x=recordings(), lazy=st.booleans())
    def overwrite(self, x, lazy):
        with pytest.raises(FileExistsError):
            ls.save(x, self.path)
        ls.save(x.copy(data=x.chunk(1).data) if lazy else x, self.path, overwrite=True)
        self.model, self.damaged = x, False

    @rule()
    def save_over_its_source(self):
        with pytest.raises(OSError, match="missing") if self.damaged else nullcontext():
            ls.save(ls.open(self.path)[::-1], self.path, overwrite=True)
            self.model = self.model[::-1]

    @rule(x=recordings(), moment=SEEDS)
    def kill_a_save(self, x, moment):
        """A killed process leaves the folder as it was between two of its operations."""
        states = []

        def noting(operation):
            def noted(*args):
                states.append(shutil.copytree(self.path.parent, self.folder / str(len(states))))
                return operation(*args)

            return noted

        with (
            patch.object(zarr_writing, "CPU_COUNT", 1),
            patch.object(Path, "write_bytes", noting(Path.write_bytes)),
            patch.object(Path, "rename", noting(Path.rename)),
            patch.object(Path, "replace", noting(Path.replace)),
        ):
            ls.save(x, self.path, overwrite=True)
        # Counted from the end, where the swap is.
        left = states.pop(-1 - moment % (5 if moment % 3 else len(states)))
        for folder in (*states, self.path.parent):
            shutil.rmtree(folder)
        left.rename(self.path.parent)
        with suppress(OSError):
            if ls.open(self.path).compute().identical(x):
                self.model, self.damaged = x, False

    def editable(self):
        return not self.damaged and self.path.exists()

    @precondition(editable)
    @rule(seed=SEEDS)
    def add_a_coordinate(self, seed):
        depth = {"depth": ("neuron", np.arange(self.model.sizes["neuron"]) + seed)}
        xr.Dataset(coords=depth).to_zarr(self.path, mode="a")
        self.model = self.model.assign_coords(depth)

    @precondition(editable)
    @rule(seed=SEEDS, start=SEEDS, width=st.integers(1, 4))
    def write_a_region(self, seed, start, width):
        size = self.model.sizes["neuron"]
        span = slice(start % size, min(size, start % size + width))
        values = responses(seed, span.stop - span.start, self.model.dtype)
        ls.from_array(values).to_dataset(name="response").to_zarr(
            self.path, region={"neuron": span}
        )
        self.model = self.model.copy()
        self.model.values[:, span] = values

    @precondition(editable)
    @rule()
    def blank_every_chunk(self):
        self.write_a_region(seed=1, start=0, width=self.model.sizes["neuron"])

    @precondition(editable)
    @rule(seed=SEEDS, picks=st.lists(SEEDS, min_size=1, max_size=4), append=st.booleans())
    def append_or_keep_a_subset(self, seed, picks, append):
        picks = np.array(picks) % self.model.sizes["neuron"]
        values = responses(seed, len(picks), self.model.dtype)
        part = xr.open_zarr(self.path).load().isel(neuron=picks)
        part["response"].values = values
        part.to_zarr(self.path, **{"append_dim": "neuron"} if append else {"mode": "w"})
        kept = np.arange(self.model.sizes["neuron"] if append else 0)
        self.model = self.model[:, np.append(kept, picks)].copy()
        self.model.values[:, len(kept) :] = values

    @precondition(editable)
    @rule(name=st.sampled_from(["response", "area"]), which=SEEDS)
    def delete_a_chunk(self, name, which):
        chunks = sorted(each for each in (self.path / name / "c").rglob("*") if each.is_file())
        chunks[which % len(chunks)].unlink()
        self.damaged = True

    @invariant()
    def it_opens_as_the_model(self):
        if self.damaged:
            with pytest.raises(OSError, match="is missing"):
                ls.open(self.path).compute()
            return
        x = ls.open(self.path)
        self.opened = [*self.opened[-2:], (x, x.persist(), self.model.values)]
        xr.testing.assert_identical(self.opened[-1][1], self.model)
        assert x.dtype == self.model.dtype
        pd.testing.assert_index_equal(x["area"].to_index(), self.model["area"].to_index())

    @invariant()
    def earlier_arrays_keep_their_values_or_say_so(self):
        held = dask.compute(*(persisted.data + 0 for _, persisted, _ in self.opened))
        for (lazy, _, expected), values in zip(self.opened, held, strict=True):
            np.testing.assert_array_equal(values, expected)
            with suppress(OSError):
                np.testing.assert_array_equal(lazy.values, expected)


@pytest.mark.thorough
@pytest.mark.hypothesis
def test_any_history():
    examples = settings().max_examples // 3
    with warnings.catch_warnings(), dask.config.set(scheduler="sync"):
        warnings.filterwarnings("ignore", "Consolidated metadata")
        run_state_machine_as_test(
            History, settings=settings(max_examples=examples, stateful_step_count=12)
        )
