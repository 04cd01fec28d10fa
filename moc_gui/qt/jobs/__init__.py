"""Background jobs in QThreads, and garbage collection that is confined to the GUI thread."""
