"""UMAP layouts, computed with umap-learn's optimiser."""
