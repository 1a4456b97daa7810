"""Finding the release, and then the functions, that changed the result of a script."""
