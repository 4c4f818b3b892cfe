"""From the sums of a population to its alignment, and to the tests."""

from collections.abc import Iterable, Sequence

import numpy as np
from scipy.special import stdtr

from labeledsim.kernels.noise.alignment.sums import Diagonals, FoldSums
from labeledsim.kernels.noise.pieces import pieces
from labeledsim.kernels.p_values import p_above
from labeledsim.kernels.products.product import product
from labeledsim.kernels.types import Floats, Ints

FEWEST_EXEMPLARS = 3
"""One is left out, and the others must still differ."""
FEWEST_NEURONS = 4
"""Two directions are taken out, and a correlation needs two more."""
FEWEST_TEAMS = 6
"""With fewer, no p-value could reach 0.05."""
_LEAST_RELIABILITY = 0.25
_PIECE_VALUES = 2**18


def exemplar_weights(clips: Ints) -> Floats:
    """Return (stimulus, exemplar): weights that give each clip's covariance without one exemplar.

    A stimulus's own mean shapes its noise, so it is no part of the signal that its noise meets.
    Each other clip loses the exemplar in the same place, so that all are treated alike.
    """
    sizes = np.bincount(clips)[clips]
    places = np.tril(clips[:, None] == clips, -1).sum(axis=1)
    left_out = places[:, None] % sizes == places
    weights = np.where(left_out, -1 / np.maximum(sizes - 1, 1), 1) / np.maximum(sizes - 2, 1)
    return np.asarray(weights * (sizes >= FEWEST_EXEMPLARS))


@np.errstate(invalid="ignore", divide="ignore")
def alignments(folds: Iterable[tuple[FoldSums, Diagonals]], clips: Ints) -> Floats:
    """Return (clip of the noise, clip of the signal), which is NaN where either has no variance."""
    weights, members = exemplar_weights(clips), np.eye(clips.max() + 1)[clips]
    along, usual = np.zeros(weights.shape), np.zeros(members.shape)
    for sums, diagonals in folds:
        coefficients = _coefficients(sums)
        noise_a, noise_b = _noise_along_signal(sums, coefficients)
        signal = _signal_products(diagonals, coefficients)
        # A neuron's own variance is its squared noise, less its part in the common directions.
        shared = _common_covariance(sums, diagonals)
        own = signal[:, 1, 0] - np.einsum("sw,swe->se", shared, signal[:, 2:, 0])
        variance = diagonals.noise - np.einsum("sw,sw->s", shared, _pairs(sums.common_common))

        counted = weights * (sums.n_neurons >= FEWEST_NEURONS)[:, None]
        along += ((noise_a * noise_b).sum(axis=1) - own) * counted
        aa, bb = (np.maximum((signal[:, 0, at] * counted) @ members, 0) for at in (1, 2))
        usual += (variance / np.maximum(sums.n_neurons, 1))[:, None] * np.sqrt(aa * bb)
    usual = members.T @ usual
    return np.where(usual > 0, members.T @ along @ members / usual, np.nan)


def p_over_clips(table: Floats, n_draws: int, seed: int) -> float:
    """Test the diagonal of (noise, signal) against pairing the clips at random."""
    rng, rows, draws = np.random.default_rng(seed), np.arange(len(table)), np.empty(n_draws)
    for some in pieces(n_draws, _PIECE_VALUES // len(rows)):
        orders = rng.permuted(np.tile(rows, (some.stop - some.start, 1)), axis=1)
        draws[some] = table[rows, orders].sum(axis=1)
    return float(p_above(draws, np.asarray(table[rows, rows].sum())))


def p_over_teams(teams: Sequence[Sequence[FoldSums]], clips: Ints) -> float:
    """Test the alignment between teams of neurons against reversing some teams' signal.

    If noise correlations know nothing of tuning, every pattern of reversals is as likely as none.
    Each team has the common directions taken out by itself, so that the teams are independent.
    """
    teams = [folds for folds in teams if max(sums.n_neurons.max() for sums in folds) > 2]
    if len(teams) < FEWEST_TEAMS:
        return np.nan
    parts = _between_teams(teams, clips)
    # Reversing all teams changes nothing, so the last keeps its sign.
    signs = 1 - 2 * (np.arange(2 ** (len(teams) - 1))[:, None] >> np.arange(len(teams)) & 1)
    patterns = ((signs @ parts.sum(axis=0)) * signs).sum(axis=1)
    # Shared noise in the means can mimic signal in all teams at once, which no reversal imitates.
    # It shows as variance between exemplars, beyond that of each pair of teams by itself.
    pairs = parts.var(axis=0, ddof=1).sum() * 2
    shared = len(parts) * (parts.sum(axis=(1, 2)).var(ddof=1) - pairs)
    if not shared > 0:
        return float(p_above(patterns[1:], patterns[0]))
    chances = stdtr(len(parts) - 1, (patterns - patterns[0]) / np.sqrt(shared))
    return float(max(chances.mean(), 1 / len(patterns)))


def _between_teams(teams: Sequence[Sequence[FoldSums]], clips: Ints) -> Floats:
    """Return (exemplar, team, team): the sum of Cᵢⱼ Sᵢⱼ over neurons of two different teams."""
    weights, parts = exemplar_weights(clips), np.zeros((len(clips), len(teams), len(teams)))
    for fold in zip(*teams, strict=True):
        both = np.empty((2, len(clips), len(teams), *fold[0].noise_common.shape[:2]))
        for team, sums in enumerate(fold):
            both[:, :, team] = np.moveaxis(_noise_along_signal(sums, _coefficients(sums)), -1, 1)
        both[0] *= weights.T[:, None, :, None]
        a, b = both.reshape(*both.shape[:3], -1)
        parts += product(a, b)
    return np.asarray((parts + parts.mT) * (1 - np.eye(len(teams))))


@np.errstate(invalid="ignore", divide="ignore")
def _coefficients(sums: FoldSums) -> Floats:
    """Regress the signal on the common directions. Return (stimulus, U, a or b, exemplar).

    The mean response has an error, for which least squares would leave some of a gain behind.
    Fuller's correction takes that error out of its sum of squares.
    """
    gram, overlap = sums.common_common[:, :2, :2].copy(), sums.common_common[:, 2]
    spread = np.nan_to_num(gram[:, 0, 0] - gram[:, 0, 1] ** 2 / gram[:, 1, 1])
    # Only the part of the error outside the common directions turns them. This combines U into it.
    inside = np.einsum("suv,sv->su", _inverse(gram), overlap[:, :2])
    outside, n = np.column_stack([-inside, np.ones(len(gram))]), sums.n_neurons
    error = (outside * overlap).sum(axis=1) * np.maximum(n - 4, 0) / np.maximum(n - 2, 1)
    gram[:, 0, 0] -= np.minimum(error, (1 - _LEAST_RELIABILITY) * spread)
    slopes = np.einsum("suv,svhe->suhe", _inverse(gram), sums.common_signal[:, :2])
    # Each of a and b loses the mean response of its own fold. One for both would give them the same
    # error, which lies along the noise and would pass for signal.
    coefficients = outside[..., None, None] * slopes[:, :1] * np.array([[1], [-1]])
    coefficients[:, :2] += slopes
    return np.asarray(coefficients)


def _noise_along_signal(sums: FoldSums, coefficients: Floats) -> Floats:
    """Return (a or b, stimulus, trial, exemplar), for signal without the common directions."""
    common = sums.noise_common @ coefficients.transpose(2, 0, 1, 3)
    return np.subtract(sums.noise_signal.transpose(2, 0, 1, 3), common, out=common)


def _signal_products(sums: Diagonals, coefficients: Floats) -> Floats:
    """Return ``signal_signal`` for signal without the common directions."""
    left, right = [0, 0, 1], [1, 0, 1]
    first, second = coefficients[:, :, left], coefficients[:, :, right]
    rest = sums.common_signal - np.einsum("swuv,svhe->swuhe", sums.common_common, coefficients)
    return np.asarray(
        sums.signal_signal
        - np.einsum("supe,swupe->swpe", first, rest[:, :, :, right])
        - np.einsum("supe,swupe->swpe", second, sums.common_signal[:, :, :, left])
    )


def _common_covariance(sums: FoldSums, diagonals: Diagonals) -> Floats:
    """Fit U₀U₀, U₀U₁ + U₁U₀ and U₁U₁ to the covariances of different neurons, by least squares.

    Return (stimulus, 3): what each of those three weights of a neuron adds to its variance.
    """
    gram, twice = sums.common_common[:, :2, :2], np.array([1, 2, 1])
    patterns = np.array([[[1, 0], [0, 0]], [[0, 1], [1, 0]], [[0, 0], [0, 1]]])
    noise, own = sums.noise_common[..., :2], diagonals.common_common[..., :2, :2]
    seen = noise.mT @ noise - own[:, 1]
    made = gram[:, None] @ patterns @ gram[:, None] - own[:, 2:] * twice[:, None, None]
    fitted = _inverse(_pairs(made) * twice) @ (_pairs(seen) * twice)[..., None]
    return np.asarray(fitted[..., 0] * twice)


def _pairs(symmetric: Floats) -> Floats:
    return symmetric[..., [0, 0, 1], [0, 1, 1]]


def _inverse(matrices: Floats) -> Floats:
    """Invert symmetric matrices whose rows have different units, and may depend on each other."""
    sizes = np.sqrt(np.abs(np.diagonal(matrices, axis1=1, axis2=2)))
    units = np.where(sizes > 0, sizes, np.inf)
    units = units[:, None] * units[:, :, None]
    return np.asarray(np.linalg.pinv(matrices / units, 1e-10, hermitian=True) / units)
