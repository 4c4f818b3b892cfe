"""The sums that every measure is made of, from whichever products a route forms."""
