"""The inverse square root of the noise correlations, shrunk as by Schäfer and Strimmer (2005).

Z holds a fold's scaled residuals, (row, neuron), with f degrees of freedom. The correlations are
C = λI + (1 − λ) ZᵀZ / f. If ZZᵀ = U diag(g) Uᵀ, and c = λ + (1 − λ) g / f, then

    C^(−1/2) = I / √λ + Zᵀ U diag((1 / √c − 1 / √λ) / g) Uᵀ Z,

which needs no neuron × neuron matrix. Of all whitening maps, it keeps each neuron most like itself.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from labeledsim.kernels.noise.whitening.folds import Fold
from labeledsim.kernels.products.product import product
from labeledsim.kernels.types import Floats, SizedRecord


@dataclass(frozen=True)
class Powers:
    """The sums over neurons, besides a Gram matrix, that decide λ."""

    squares: Floats
    """Of each row."""
    fourths: float
    n_neurons: int
    freedom: int

    @classmethod
    def of(cls, fold: Fold) -> Self:
        squares = fold.residuals**2
        fourths = float(np.vdot(squares, squares))
        return cls(squares.sum(axis=1), fourths, int(fold.noisy.sum()), int(fold.freedom[0]))

    def __add__(self, other: Self) -> Powers:
        fourths, n_neurons = self.fourths + other.fourths, self.n_neurons + other.n_neurons
        return Powers(self.squares + other.squares, fourths, n_neurons, self.freedom)

    def decompose(self, gram: Floats) -> tuple[float, Floats, Floats]:
        """Return λ, and the c and the eigenvectors of ZZᵀ or of ZᵀZ."""
        eigenvalues, vectors = np.linalg.eigh(gram)
        strengths = np.maximum(eigenvalues, 0) / self.freedom
        # Over pairs of neurons: the squared correlations, and the variances of their estimates.
        squared = strengths @ strengths - self.n_neurons
        products = (self.squares @ self.squares - self.fourths) / self.freedom
        variances = len(self.squares) / self.freedom**2 * (products - squared)
        # No correlation is known better than this, and C must have an inverse.
        shrinkage = np.clip(variances / squared, 1 / self.freedom, 1) if squared > 0 else 1
        return float(shrinkage), shrinkage + (1 - shrinkage) * strengths, vectors


@dataclass(frozen=True)
class Mixture(SizedRecord):
    """How much of its own responses, and of each of its residuals, makes a neuron's new ones."""

    own: float
    of_residuals: Floats

    def apply(self, fold: Fold) -> Floats:
        return self.own * fold.responses + product(self.of_residuals, fold.residuals.T)


@dataclass(frozen=True)
class Products(SizedRecord):
    """What some neurons add to a fold's ZZᵀ, and to its responses' products with Z."""

    gram: Floats
    cross: Floats
    powers: Powers

    @classmethod
    def of(cls, fold: Fold) -> Self:
        z = fold.residuals
        return cls(product(z, z), product(fold.responses, z), Powers.of(fold))

    def __add__(self, other: Self) -> Products:
        powers = self.powers + other.powers
        return Products(self.gram + other.gram, self.cross + other.cross, powers)

    def solve(self) -> Mixture:
        shrinkage, variances, vectors = self.powers.decompose(self.gram)
        least, roots = np.sqrt(shrinkage), np.sqrt(variances)
        # (1 / √c − 1 / √λ) / g, in a form that does not cancel where g is 0.
        gains = (shrinkage - 1) / (self.powers.freedom * least * roots * (least + roots))
        return Mixture(1 / least, product(product(self.cross, vectors.T) * gains, vectors))


def decorrelate(fold: Fold) -> Floats:
    """Whiten a fold that has all neurons of its population, through the smaller Gram matrix."""
    z = fold.residuals
    if z.shape[1] > len(z):
        return Products.of(fold).solve().apply(fold)
    _, variances, vectors = Powers.of(fold).decompose(product(z.T, z.T))
    return product(fold.responses, product(vectors / np.sqrt(variances), vectors)) * fold.noisy
