"""The models that panels and views share, one for each concern."""
