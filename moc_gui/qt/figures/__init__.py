"""Export of plots as publication figures."""
