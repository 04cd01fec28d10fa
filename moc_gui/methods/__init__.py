"""Numerical and statistical methods on arrays. They do not depend on files, the cache or Qt."""
