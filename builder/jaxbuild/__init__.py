"""Build, patch and test JAX wheels. The only public module is `jaxbuild.backend`."""
