"""Quality control: cell filters and doublet scores."""
