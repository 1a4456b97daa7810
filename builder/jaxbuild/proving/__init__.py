"""Checking each patch against every release in its range, and writing new ones."""
