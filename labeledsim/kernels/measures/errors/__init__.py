"""The errors of corrected measures, by source: neurons, stimuli and trial noise."""
