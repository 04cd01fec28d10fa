"""Readers and writers for count matrices, reference files and exports."""
