"""RSA against rsatoolbox."""

from functools import partial

from tests.benchmarks.harness import Case, Contender, main
from tests.benchmarks.rsa_reference import METHODS
from tests.benchmarks.similarity import pair

SHAPE = 2000, 1000, 1000


def our_rsa(method, folder):
    import labeledsim as ls

    x, y = map(ls.from_array, pair(SHAPE))
    return lambda: x.sim.rsa(y, method=method).values


def their_rsa(method, folder):
    from rsatoolbox.data import Dataset
    from rsatoolbox.rdm import calc_rdm, compare

    x, y = map(Dataset, pair(SHAPE))
    return lambda: compare(calc_rdm(x, "euclidean"), calc_rdm(y, "euclidean"), METHODS[method])


def two_populations(title, method):
    ours = Contender("labeledsim", partial(our_rsa, method))
    return Case(title, [ours, Contender("rsatoolbox", partial(their_rsa, method), peer=True)])


CASES = {
    "pearson": two_populations("Pearson RSA, two of 2,000 × 1,000", "pearson"),
    "spearman": two_populations("Spearman RSA, the same", "spearman"),
    "tau_a": two_populations("RSA by τₐ, the same", "tau_a"),
}

if __name__ == "__main__":
    main(__spec__.name, CASES)
