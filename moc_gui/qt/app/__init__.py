"""The application: its entry point, main window and menus."""
