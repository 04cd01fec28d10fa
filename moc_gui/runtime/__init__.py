"""Process-level services: errors, progress, threads, resource limits and temporary directories."""
