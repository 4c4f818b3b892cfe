"""Whitening by the noise of other trials.

A covariance fits the residuals that it came from too well. Whitened by it, they look smaller than
the noise in the trial means, and the difference passes for signal. So the trials are dealt into
folds, and each fold is whitened by the covariance of the others.
"""
