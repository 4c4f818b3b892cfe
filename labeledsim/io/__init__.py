"""Getting data in, and storing data and results."""
