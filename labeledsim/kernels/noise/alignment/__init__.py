"""How far noise correlations lie along the signal.

With C the covariance of a stimulus's noise and S that of the signal, the measure is the sum of
Cᵢⱼ Sᵢⱼ over pairs of different neurons. Everything that it needs is a sum over single neurons.

Trials are dealt to three folds. One gives the noise z, and the other two give the signal twice, as
a and b, so that their errors are independent. Each fold takes a turn as the noise. A shared gain
moves the noise along the stimulus's mean response, and a shared input moves all neurons alike.
Those are the *common* directions U₀ and U₁, which are taken out. U₂ measures the error in U₀: it is
half the difference of the mean responses in the folds of a and b.
"""
