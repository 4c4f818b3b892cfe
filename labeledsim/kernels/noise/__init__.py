"""Analyses of single neurons' trials."""
