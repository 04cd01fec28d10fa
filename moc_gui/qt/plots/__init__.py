"""Reusable pyqtgraph plots and plot items."""
