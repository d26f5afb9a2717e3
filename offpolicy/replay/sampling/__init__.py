"""Which rows a batch holds: the episode index, priorities and hindsight."""
