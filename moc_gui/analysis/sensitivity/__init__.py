"""Steps that measure the sensitivity of results to parameters and to the data."""
