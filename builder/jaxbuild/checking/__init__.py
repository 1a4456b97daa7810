"""Inspecting a set, running it as well as this machine can, and grading what was seen."""
