"""Whitening by the noise of other trials.

A covariance fits the residuals that it came from too well. Whitened by it, they look smaller than
the noise in the trial means, and the difference passes for signal. So the trials are dealt into
two folds, and each is whitened by the covariance of the other.

More folds would leave a bias. With two, swapping two equal stimuli throughout one fold changes
neither covariance, but reverses the sign of that fold's products with the other. Their mean is 0.
"""
