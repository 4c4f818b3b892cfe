"""The most that a call may ask for. Each is far above real use, and stops a slip of the keys."""

MOST_DRAWS = 10**6
MOST_COMPONENTS = 10**6
MOST_FOLDS = 10**5
MOST_SIZES = 1000
"""How many sizes a curve may have along each of its dims."""
MOST_PREDICTED_NEURONS = 10**7
