"""`jaxbuild env`: from a project to an environment in which it runs."""
