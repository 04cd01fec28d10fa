"""Cached steps from counts to results, and the registries of columns and embeddings."""
