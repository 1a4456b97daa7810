"""Solve with jax.scipy.linalg and whichever SciPy the installer chose. The control uses SciPy's."""

import importlib
import sys

import numpy as np

if __name__ == "__main__":
    module = {"control": "scipy.linalg", "fault": "jax.scipy.linalg"}[sys.argv[1]]
    found = importlib.import_module(module).solve(np.float32([[1, 2], [3, 5]]), np.float32([1, 2]))
    np.testing.assert_allclose(found, [-1, 1], rtol=1e-4)
