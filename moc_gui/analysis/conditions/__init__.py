"""Comparisons between conditions: the experimental design, and the steps that test it."""
