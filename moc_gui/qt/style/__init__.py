"""The theme, colour maps and rendering style."""
