"""The smoke stage: install a set, run it as well as this machine can, and grade what was seen."""
