"""Build, patch and test JAX wheels. The only public module is `jaxbuild.backend`."""

# A container runs a copy of this package that is not installed, and so has no metadata.
VERSION = "0.2.0"
