"""Read a figure back."""

import numpy as np

AWKWARD = ["$5 or ^$6", "_hidden", r"\$x_1$", "$x$"]


def ticks(axis):
    return [label.get_text() for label in axis.get_ticklabels()]


def legend(ax):
    return [entry.get_text() for entry in ax.get_legend().get_texts()]


def lines(ax):
    return {line.get_label(): line for line in ax.lines}


def notes(ax):
    return [note.get_text() for note in ax.texts]


def texts(ax):
    written = [ax.get_title(), ax.get_xlabel(), ax.get_ylabel(), *notes(ax)]
    return written + (legend(ax) if ax.get_legend() else [])


def drawn(ax):
    """Return every number of the lines, images and patches."""
    numbers = [line.get_xydata() for line in ax.lines]
    numbers += [image.get_array().filled(np.nan) for image in ax.images]
    numbers += [
        patch.get_patch_transform().transform(patch.get_path().vertices) for patch in ax.patches
    ]
    return np.concatenate([np.ravel(each) for each in numbers])
