"""The panels around the views: docks, banners, the status bar and the welcome page."""
