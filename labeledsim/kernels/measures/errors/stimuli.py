"""The error from the choice of stimuli, which holds that from their trial noise too.

Each corrected sum is, to first order, a sum over pairs of stimuli from different bundles. Leaving
out a *unit* then takes away twice its share. The units are the bundles or, for pooled residuals,
the single trials.
"""

from dataclasses import dataclass, replace
from math import prod
from typing import NamedTuple, Self

import numpy as np

from labeledsim.kernels.measures.corrections import Pairs, PairSums, Sample
from labeledsim.kernels.measures.errors.factors import Estimates, Factors
from labeledsim.kernels.terms.record import Breakdown, Terms
from labeledsim.kernels.terms.rows import bundle_totals
from labeledsim.kernels.types import Floats, Ints, Mask


@dataclass(frozen=True)
class Shares:
    """Each unit's share of the sums, as (batch, x, y, unit) or what broadcasts to that."""

    cross: PairSums
    x: PairSums
    y: PairSums
    sizes: Floats
    """The rows in use of each (batch, unit)."""
    inflation: Floats | float
    """Of the variance, where the units are not independent."""

    @classmethod
    def of(cls, pairs: Pairs, terms: Terms, n_stimuli: Ints) -> Self:
        assert terms.keep is not None
        assert terms.bundles is not None
        keep, bundles, pooled = terms.keep, terms.bundles, terms.counts is not None
        starts = np.arange(len(bundles)) if pooled else np.unique(bundles, return_index=True)[1]
        x, y = pairs.x.breakdown, pairs.y.breakdown

        def sums(product: Floats, traces: Floats, same: Floats, fraction: Floats) -> PairSums:
            product, traces, same = (
                np.add.reduceat(x, starts, -1) for x in (product, traces, same)
            )
            # No stimulus meets itself, so S₂ and S₄ are not needed.
            total = np.stack([product, product, traces, 0 * product])
            return PairSums(total, np.stack([same, same, same, 0 * same]), fraction)

        def own(side: Sample) -> PairSums:
            rows = _Rows.of(side.breakdown, keep, bundles)
            same = side.breakdown.same_rows if side.size is not None else 0 * rows.diagonal
            found = _centred(side.breakdown.own_rows, rows, rows)
            return sums(*found, same, side.sums.fraction[..., None])

        ours, theirs = _Rows.of(x, keep, bundles), _Rows.of(y, keep, bundles)
        product, traces = _centred(
            x.cross_rows,
            _Rows(*(each[:, :, None] for each in ours)),
            _Rows(*(each[:, None] for each in theirs)),
        )
        same = 0 * product
        if pairs.same_neurons:
            part = np.nan_to_num(pairs.cross.same[1] / pairs.x.sums.same[1][..., None])
            same = x.same_rows[:, :, None] * part[..., None]
        return cls(
            sums(product, traces, same, pairs.cross.fraction[..., None]),
            own(pairs.x)[:, :, None, :],
            own(pairs.y)[:, None, :, :],
            np.add.reduceat(keep.astype(float), starts, -1),
            (n_stimuli / terms.freedom(n_stimuli))[:, None, None, None] if pooled else 1.0,
        )

    @property
    def n_units(self) -> Floats:
        """How many units of equal size would be as good, in each batch."""
        count: Floats = self.sizes.sum(axis=1) ** 2 / np.vecdot(self.sizes, self.sizes)
        return count

    def leave_one_out(self) -> Estimates:
        def without(sums: PairSums) -> PairSums:
            total, same = (x.sum(-1, keepdims=True) - 2 * x for x in (sums.total, sums.same))
            return PairSums(total, same, sums.fraction)

        return Estimates(*(without(each).estimate(None) for each in (self.cross, self.x, self.y)))

    def effects(self, without: Estimates, measure: Factors) -> Floats:
        """Return (batch, x, y, unit), whose squares add up to the variance."""
        used = self.sizes[:, None, None] > 0
        values, count = np.where(used, measure.of(without), 0), used.sum(axis=-1, keepdims=True)
        centred = used * (values - values.sum(axis=-1, keepdims=True) / count)
        effects: Floats = centred * np.sqrt(self.inflation * (count - 1) / count)
        return effects

    def between_bundles(self, pairs: Pairs) -> Pairs:
        """Return sums in which no two stimuli of one bundle meet, which need no more correcting."""

        def whole(shares: PairSums, old: PairSums) -> PairSums:
            total, same = (x.sum(-1).reshape(old.total.shape) for x in (shares.total, shares.same))
            total[1] += old.total[1] - old.total[0]
            return PairSums(total, same, old.fraction)

        def side(shares: PairSums, old: Sample) -> Sample:
            # At worst all of a bundle has the same noise; the shares' spread may rule that out.
            worst = np.sqrt(2) * (old.sums.total[1] - old.sums.total[0]) / self.n_units[:, None]
            own, sizes = shares.total[0].reshape(*worst.shape, -1), self.sizes[:, None]
            even = own.sum(axis=-1, keepdims=True) * sizes / sizes.sum(axis=-1, keepdims=True)
            least = np.minimum(worst, np.linalg.norm(own - even, axis=-1))
            return replace(old, sums=whole(shares, old.sums), weights=None, least_error=least)

        x, y = side(self.x, pairs.x), side(self.y, pairs.y)
        return replace(pairs, x=x, y=y, cross=whole(self.cross, pairs.cross))


class _Rows(NamedTuple):
    """What one side's Gram matrices have at each row, with the rows last."""

    across: Floats
    down: Floats
    """The sums of a row and of a column within their bundle."""
    diagonal: Floats
    elsewhere: Floats
    """The trace outside the row's bundle."""
    per_partner: Floats
    """One over the number of rows in other bundles; zero for a row that is not in use."""

    @classmethod
    def of(cls, side: Breakdown, keep: Mask, bundles: Ints) -> Self:
        diagonal, used = side.diagonal, keep[:, None].astype(float)
        elsewhere, partners = (
            each.sum(axis=-1, keepdims=True) - bundle_totals(each, bundles)
            for each in (diagonal, used)
        )
        across, down = side.bundle_sums[:, :, 0], side.bundle_sums[:, :, 1]
        return cls(across, down, diagonal, elsewhere, used / np.maximum(partners, 1))


def _centred(product: Floats, x: _Rows, y: _Rows) -> tuple[Floats, Floats]:
    """Return each row's shares of tr KL and of tr K tr L, once the entries in use are centred.

    Centring made each whole row of G sum to zero, so the entries in use sum to minus the others.
    """
    used = x.per_partner > 0
    count = used.sum(axis=-1, keepdims=True)
    of_means = (x.across * y.down + x.down * y.across) / 2 * x.per_partner
    means = (each.sum(axis=-1, keepdims=True) / count for each in (x.across, y.across))
    # The columns' means differ too, which adds the same to every row.
    of_columns = of_means.sum(-1, keepdims=True) - prod(means) * x.per_partner.sum(
        -1, keepdims=True
    )
    traces = (x.diagonal * y.elsewhere + x.elsewhere * y.diagonal) / 2
    return product - of_means - used * of_columns / count, traces
