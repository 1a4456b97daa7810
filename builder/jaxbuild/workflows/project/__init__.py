"""A project file, its lock, and building all of its sets."""
