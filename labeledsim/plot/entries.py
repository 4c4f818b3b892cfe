"""Lay the entries of one dim out along the x axis, in one panel or several."""

from dataclasses import dataclass
from math import ceil
from textwrap import fill
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import xarray as xr

from labeledsim.plot import canvas
from labeledsim.plot.results import label_texts
from labeledsim.plot.words import either_side, spelled

if TYPE_CHECKING:
    from matplotlib.axes import Axes

LINE_OF_TEXT = 28
FEW = 12
"""Up to this many entries have a tick each, marks of full size, and room to wrap their labels."""
_WIDEST_PANEL, _WIDEST_ROW, _LEGEND = 8.0, 11.0, 2.3
"""In inches."""


@dataclass(frozen=True)
class Entries:
    """Where each entry is drawn, and what it is called."""

    name: str
    labels: list[str]
    x: np.ndarray
    step: float = 1
    is_curve: bool = False
    """Whether these are many points of a scale, such as time bins, which a line may join."""

    @classmethod
    def of(cls, result: xr.Dataset, dim: str) -> Self:
        """Put evenly rising numbers at their values, and any other labels at 0, 1, …."""
        name, values = spelled(either_side(dim)), result[dim].values
        positions = np.arange(len(values))
        if values.dtype.kind == "m":
            name, values = f"{name} (s)", values / np.timedelta64(1, "s")
        if values.dtype.kind not in "iuf":
            labels = label_texts(result, dim)
            if len(labels) <= FEW:
                labels = [fill(label, LINE_OF_TEXT, break_long_words=False) for label in labels]
            return cls(name, labels, positions)
        labels = [f"{value:zg}" if values.dtype.kind == "f" else str(value) for value in values]
        steps = np.diff(values.astype(float))
        if steps.size and steps[0] > 0 and np.allclose(steps, steps[0], rtol=1e-3, atol=0):
            return cls(name, labels, values.astype(float), steps[0], is_curve=len(values) > FEW)
        return cls(name, labels, positions)

    @property
    def mark(self) -> float:
        """The size of a marker, in points."""
        return float(np.clip(6 * (FEW / len(self.x)) ** 0.3, 2, 6))

    @property
    def edges(self) -> np.ndarray:
        """Where the place of each entry begins and ends."""
        return np.ravel(self.x[:, None] + [-self.step / 2, self.step / 2])

    def band(self, *bounds: xr.DataArray) -> list[np.ndarray]:
        """Return x and these bounds: joined up along a curve, and else level across each entry."""
        x = self.x.repeat(2) if self.is_curve else self.edges
        x[[0, -1]] = self.edges[[0, -1]]
        return [x, *(bound.values.repeat(2) for bound in bounds)]

    def panels(self, count: int, headroom: float) -> list[Axes]:
        """Return the axes of a new figure, with ``headroom`` inches above each."""
        width = (
            5.0 if self.is_curve else float(np.clip(1.3 + 0.45 * len(self.x), 2.4, _WIDEST_PANEL))
        )
        height, lettering = 2.7, 0.085 * canvas.longest(self.labels)
        if count > 1:
            width, height = 0.75 * width, 0.8 * height
        flat = 0.8 + 1.25 * len(self.x) * (lettering + 0.1)
        if len(self.x) <= 4 and flat <= _WIDEST_PANEL:  # So few labels can lie flat.
            width = max(width, flat)
        elif not self.is_curve:
            height += lettering
        n_rows = ceil(count / max(1, _WIDEST_ROW // width))
        n_columns = ceil(count / n_rows)
        size = n_columns * width + _LEGEND, n_rows * (height + headroom + 0.7)
        figure = canvas.figure(*size)
        first = figure.add_subplot(n_rows, n_columns, 1)
        rest = range(2, count + 1)
        return [first, *(figure.add_subplot(n_rows, n_columns, at, sharey=first) for at in rest)]

    def label(self, ax: Axes, measure: str, result: xr.Dataset) -> None:
        """Name the axes and the entries, and give the panel its title."""
        ax.set_xlim(self.edges[0], self.edges[-1])
        ax.spines[["top", "right"]].set_visible(False)
        canvas.label_axes(ax, self.name, measure, result)
        if not self.is_curve:
            canvas.label_ticks(ax, "x", self.labels, self.x)

    @staticmethod
    def add_legend(panels: list[Axes], legend: dict[Any, str]) -> None:
        """Explain all panels beside the first row, and name the y axis once in each row."""
        grid = panels[0].get_gridspec()
        n_columns = grid.ncols if grid and len(panels) > 1 else 1
        for number, panel in enumerate(panels):
            if number % n_columns:
                panel.set_ylabel("")
                panel.tick_params(labelleft=False)
        canvas.add_legend(panels[n_columns - 1], legend, outside=True)
