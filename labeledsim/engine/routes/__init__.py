"""The ways from blocks to a result. Each file has one, with its costs."""
