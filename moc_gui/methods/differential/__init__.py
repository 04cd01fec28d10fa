"""Differential tests: Wilcoxon, pseudobulk, abundance and enrichment."""
