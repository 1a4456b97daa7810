"""Inspecting wheels for any platform, from any host, without loading them."""
