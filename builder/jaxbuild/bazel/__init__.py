"""Running Bazel: the machine, the launcher, its events, and why it failed."""
