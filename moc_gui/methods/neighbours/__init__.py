"""Nearest-neighbour search, and the graphs and averaging matrices built from it."""
