"""Whether noise lies in the subspaces of a stimulus's own clip (Hu et al., NeurIPS workshop 2019).

A subspace is a set of neurons, held as a mask. Responses are (neuron, stimulus, trial), and NaN is
a missing trial. These modules load Numba, so import them on first use.
"""
