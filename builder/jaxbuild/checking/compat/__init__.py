"""Which releases of jax a piece of code fits. The code is read, and never run."""
