"""The data model: the roles of dims, labels, alignment and groups."""
