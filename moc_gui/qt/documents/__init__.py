"""Opening, saving and autosaving the window's project."""
