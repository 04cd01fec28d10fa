"""scMoC: ATAC-guided splits of RNA clusters, and validation of the splits and the imputation."""
