"""Cell-type annotation and per-group expression profiles."""
