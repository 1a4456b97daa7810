"""The `source` route: planning a Bazel build, checking the machine, and running it."""
