"""Mathematics on plain arrays.

A block has the axes (half, batch, stimulus, neuron). When trials are split, ``half`` holds the mean
A of one half of them, the mean of all, and the mean B of the other half; otherwise it has length 1.
So ``block[0]`` is always A, ``middle(block)`` the plain mean and ``block[-1]`` B. ``batch`` runs
over problems that are solved side by side, such as time bins.
"""
