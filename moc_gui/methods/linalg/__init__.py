"""Sums, products and eigendecompositions of large sparse matrices."""
