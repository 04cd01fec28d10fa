"""The simulated demo dataset and its reference files."""
