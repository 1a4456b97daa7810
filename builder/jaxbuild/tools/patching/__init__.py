"""The four kinds of edit, on a source tree or on a wheel's files."""
