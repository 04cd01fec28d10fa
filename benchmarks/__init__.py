"""Speed, memory and accuracy benchmarks. `python -m benchmarks --help` lists them."""
