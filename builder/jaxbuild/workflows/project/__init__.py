"""Locking a project, and building all of its sets."""
