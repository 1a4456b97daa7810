"""Resolve a request, then plan it. Nothing here starts a process."""
