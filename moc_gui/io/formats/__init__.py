"""Readers of count matrices, with one module per format."""
