"""Mathematics on plain arrays.

A block has the axes (half, batch, stimulus, neuron). ``half`` has length 2 when trials are split
into independent halves A and B, and otherwise 1, so ``block[0]`` is always A and ``block[-1]`` B.
``batch`` runs over problems that are solved side by side, such as time bins.
"""
