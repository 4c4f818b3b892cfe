"""Terms from KZ, the product of each Gram matrix K = XXᵀ with the random ``probes`` Z.

``by_columns`` forms it in one pass over blocks of neurons, and ``by_rows`` in two over blocks of
stimuli. Both reduce it to the same small ``sums``, from which the ``estimates`` follow.
"""
