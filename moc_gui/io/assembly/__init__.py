"""Assembly of input files into one data set: discovery, deduplication, pairing and stacking."""
