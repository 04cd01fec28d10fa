"""The default clustering method: one tree of nested clusters on a joint RNA and ATAC graph.

`rna_embedding` and `atac_embedding` reduce each modality to its signal components, `alignment`
removes batch effects, and `embedding.modality_weights` concatenates the modalities. `leaves`
over-clusters the cells, `hierarchy` merges the leaves into a tree, and `tree` ranks its splits.
"""
