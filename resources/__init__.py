"""Stylesheet, colour tokens and logo."""
