"""The `conda` route: a package that conda-forge compiled, made into a self-contained wheel."""
