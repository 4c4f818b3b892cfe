"""Read a figure back."""

AWKWARD = ["$5 or ^$6", "_hidden", r"\$x_1$", "$x$"]


def ticks(axis):
    return [label.get_text() for label in axis.get_ticklabels()]


def legend(ax):
    return [entry.get_text() for entry in ax.get_legend().get_texts()]


def lines(ax):
    return {line.get_label(): line for line in ax.lines}


def notes(ax):
    return [note.get_text() for note in ax.texts]
