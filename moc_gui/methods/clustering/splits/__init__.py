"""Statistics that test whether two sets of cells differ."""
