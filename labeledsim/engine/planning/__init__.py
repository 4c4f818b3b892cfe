"""Choose how to cut a job into blocks. Nothing here knows any one route."""
