"""Indexes, downloads, the cache, interpreters and tools."""
