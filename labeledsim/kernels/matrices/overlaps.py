"""Leading eigenvectors, and how those of two populations overlap."""

import numpy as np

from labeledsim.kernels.matrices.populations import Representation, once
from labeledsim.kernels.matrices.shuffles.draws import Shuffles
from labeledsim.kernels.p_values import p_above
from labeledsim.kernels.products.product import product
from labeledsim.kernels.types import Array, Floats, Ints


def spectrum(count: int, n_rows: int, x: Representation, _: Representation) -> dict[str, Array]:
    values = x.eigenvalues(count)
    values = np.pad(values, (0, count - len(values)))
    loading = x.spread(_loadings(x, count).T, n_rows)
    return {"eigenvalue": values, "explained": values / x.trace, "loading": loading}


def spectrum_with_neurons(
    count: int, n_rows: int, neurons: Ints, x: Representation, _: Representation
) -> dict[str, Array]:
    """Add the eigenvectors over neurons. ``neurons`` gives each column's place among them."""
    values = x.eigenvalues(count)
    axes = product(x.values.T, _loadings(x, count)[: len(values)]) / np.sqrt(values)
    loading = np.full((neurons.max() + 1, count), np.nan)
    loading[neurons[x.columns], : len(values)] = axes
    return spectrum(count, n_rows, x, x) | {"neuron_loading": loading}


def overlap(
    count: int, n_rows: int, shuffles: Shuffles | None, x: Representation, y: Representation
) -> dict[str, Array]:
    ours, theirs = _loadings(x, count), _loadings(y, count)
    observed = (ours @ theirs.T) ** 2
    found = {"overlap": observed, **spectrum(count, n_rows, x, x)}
    found |= {f"{name}_other": each for name, each in spectrum(count, n_rows, y, y).items()}
    if shuffles is None:
        return found
    if shuffles.null == "permute":
        draws = (ours[:, order] for order in shuffles.orders(x.rows))
    else:
        draws = (_loadings(x.of(each[None, None]), count) for each in shuffles.connections(x))
    entries = ((each @ theirs.T) ** 2 for each in draws)
    null = np.fromiter(entries, (float, observed.shape), shuffles.n_draws)
    largest = np.fmax.reduce(null, axis=(1, 2), keepdims=True)
    tests = {"p_value": p_above(largest, observed), "p_uncorrected": p_above(null, observed)}
    return found | {name: np.where(np.isnan(observed), np.nan, p) for name, p in tests.items()}


@once
def _loadings(x: Representation, count: int) -> Floats:
    """Return eigenvectors as rows, each with its largest entry positive; NaN beyond the rank."""
    vectors = x.eigenvectors(count)
    sizes = np.abs(vectors)
    # Of entries that are equally large, rounding must not pick the one.
    largest = np.argmax(sizes >= (1 - 2.0**-20) * sizes.max(axis=1, keepdims=True), axis=1)
    signs = np.sign(vectors[np.arange(len(vectors)), largest])
    missing = np.full((count - len(vectors), len(x.rows)), np.nan)
    return np.vstack([vectors * signs[:, None], missing])
