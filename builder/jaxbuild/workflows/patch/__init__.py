"""Writing a new patch from a user's edits, and checking a patch against its releases."""
