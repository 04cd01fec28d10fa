"""The project file: its format, its migrations and its stored results."""
