"""Analyses that need whole small matrices."""
