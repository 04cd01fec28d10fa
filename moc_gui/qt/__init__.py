"""The PySide6 desktop application. No module outside this package imports Qt."""
