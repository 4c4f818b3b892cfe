"""Figures of results. Each draws on ``ax``, or on a new figure, and returns the axes."""

from labeledsim.plot.matrices import heatmap, overlap

__all__ = ["heatmap", "overlap"]
