"""Cached steps and their configuration, independent of any method or file format."""
