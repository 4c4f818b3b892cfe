"""Null models: shuffled stimuli, and connectivity with shuffled entries."""
