"""The measures, their corrections and their error bars, as formulas on the terms."""
