"""Low-dimensional embeddings: PCA, LSI, Harmony, modality weights and UMAP."""
