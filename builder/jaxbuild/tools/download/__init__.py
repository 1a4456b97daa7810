"""Indexes, downloads and the user's settings for them."""
