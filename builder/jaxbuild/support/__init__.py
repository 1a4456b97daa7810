"""Errors, files, text and the host. Nothing here knows about JAX or recipes."""
