"""Graph clustering, split statistics, and the joint and scMoC methods."""
