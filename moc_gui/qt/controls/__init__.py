"""Reusable widgets other than plots."""
