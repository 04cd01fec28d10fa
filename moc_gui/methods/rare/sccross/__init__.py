"""scCross (Gerniers et al. 2024): rare subpopulations as cell × gene biclusters."""
