"""The ways in which one wheel is made."""
