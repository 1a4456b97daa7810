"""Platforms, recipes and patches: their models, and loading them."""
