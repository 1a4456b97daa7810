"""Finding out why an environment that the user already has does not work."""
